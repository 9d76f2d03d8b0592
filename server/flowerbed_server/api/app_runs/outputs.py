"""Writes the files that users take from a Flower app's run. All derive from its store."""

import json
import shutil

import safetensors.numpy

from flowerbed.experiment.flower_app import APP
from flowerbed.files import write_atomically
from flowerbed_server.api.outputs import MODEL_FORMAT
from flowerbed_server.reports.export.tidy import as_csv
from flowerbed_server.reports.page import write_report
from flowerbed_server.runs.app_summary import MESSAGES, AppSummary, app_summary, message_rows
from flowerbed_server.runs.history import read_history
from flowerbed_server.runs.labels import UNACCOUNTED
from flowerbed_server.runs.store import RunStore, writing


def write_app_outputs(store: RunStore, *, report: bool = True) -> AppSummary:
    folder = store.folder
    summary = app_summary(read_history(store.read_events(peaks_only=True)))
    messages = as_csv(list(message_rows(store.read_events(peaks_only=True))))
    with writing(folder):
        for name in store.checkpoint_names():  # the newest model, if its strategy made any
            metadata = {
                "format": MODEL_FORMAT,
                "task": json.dumps({"name": APP}),
                "app": summary.app,
                "round": name.rpartition("-")[2],
                "privacy": "null",
                "privacy_statement": UNACCOUNTED,
            }
            model = safetensors.numpy.save(dict(store.read_checkpoint(name)), metadata)
            write_atomically(folder / "model.safetensors", model)
        write_atomically(folder / "summary.json", f"{summary.model_dump_json(indent=2)}\n".encode())
        write_atomically(folder / MESSAGES, messages)
        for replies in folder.glob("devices/*/replies"):  # nobody will ask again
            shutil.rmtree(replies, ignore_errors=True)
        if report:
            write_report([folder], folder / "report.html")
    return summary
