"""Writes the files that users take from a run. All derive from its store."""

import json
import shutil
from pathlib import Path

import safetensors.numpy

from flowerbed.experiment.loading import experiment_yaml
from flowerbed.files import write_atomically
from flowerbed.tasks.registry import shareable_json
from flowerbed_server.analysis.study import read_study
from flowerbed_server.api.interrupts import stop_requests
from flowerbed_server.coordinator.model import checkpoint_of, stored_frozen, stored_progress
from flowerbed_server.events import RunCreated
from flowerbed_server.lineage import LINEAGE
from flowerbed_server.reports.export.tidy import summary_json
from flowerbed_server.reports.page import write_page, write_report
from flowerbed_server.runs.model_metadata import privacy_metadata
from flowerbed_server.runs.sharing import shareable_summary
from flowerbed_server.runs.store import RunStore, writing
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.strategies import entry_of

MODEL_FORMAT = "1"


def write_experiment(run: RunCreated, folder: Path) -> None:
    write_atomically(folder / "experiment.yaml", experiment_yaml(run.experiment).encode())


def write_outputs(store: RunStore, run: RunCreated, *, report: bool = True) -> Summary:
    folder = store.folder
    arrays = store.read_checkpoint(checkpoint_of(stored_progress(store).version))
    arrays = {**stored_frozen(store, run), **arrays} if _shares_model(run) else {}
    summary = summarise(store.read_events(peaks_only=True))
    model = safetensors.numpy.save(dict(arrays), _model_metadata(run, summary))
    shared = shareable_summary(summary) if summary.privacy else summary
    with writing(folder):
        write_atomically(folder / "model.safetensors", model)
        write_atomically(folder / "summary.json", f"{shared.model_dump_json(indent=2)}\n".encode())
        if summary.status == "finished":  # its agents have gone, and nobody will ask again
            for replies in folder.glob("devices/*/replies"):
                shutil.rmtree(replies, ignore_errors=True)
        if report:
            write_report([folder], folder / "report.html")
    return summary


def write_sweep_outputs(folder: Path) -> None:
    with stop_requests(), writing(folder):  # the sweep ends after this anyway
        study = read_study([folder])
        write_atomically(folder / "summary.json", summary_json(study))
        write_page(study, folder / "report.html")


def _model_metadata(run: RunCreated, summary: Summary) -> dict[str, str]:
    """The model is meant to be shared, so it states its own ε and what that is conditional on."""
    metadata = {
        "format": MODEL_FORMAT,
        "run_id": run.run_id,
        "name": summary.name,
        "rounds": str(summary.rounds),
        "started_from": LINEAGE.dump_json(run.started_from).decode(),
        "classes": json.dumps(run.classes),
        "task": shareable_json(run.experiment.task),
        "features": run.environment["features"],
        "evaluation_split": run.evaluation_split,
        **privacy_metadata(summary.privacy),
    }
    if layers := run.experiment.strategy.personal_layers:
        metadata["personal_layers"] = ", ".join(layers)
    if not _shares_model(run):
        metadata["personal_layers"] = f"all of them, under {run.experiment.strategy.name}"
    return metadata


def _shares_model(run: RunCreated) -> bool:
    return entry_of(run.experiment.strategy.name).shares_model
