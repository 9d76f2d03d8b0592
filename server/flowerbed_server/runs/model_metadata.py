"""What a model says of its privacy, in its own file and in what is made from that."""

from collections.abc import Mapping
from pathlib import Path

from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.prediction import MODEL_NAME
from flowerbed.tasks.registry import shareable_json
from flowerbed_server.runs.labels import epsilon_notes
from flowerbed_server.runs.store import DATABASE, read_events
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import RunPrivacy
from flowerbed_server.wording import epsilon_text


def privacy_metadata(privacy: RunPrivacy | None) -> dict[str, str]:
    if privacy is None:
        return {"privacy": "null", "privacy_statement": "Trained without differential privacy."}
    bound = f"ε ≤ {epsilon_text(privacy.promised_epsilon, 3)} on every device."
    statement = " ".join([bound, *epsilon_notes([privacy], remedies=False)])
    return {"privacy": privacy.model_dump_json(), "privacy_statement": statement}


def shareable_metadata(file: Path, metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Release 0.1.0 noted where the data lay."""
    if "privacy" in metadata:
        return metadata
    task = TaskSettings.model_validate_json(metadata["task"])
    return {**completed_metadata(file, metadata), "task": shareable_json(task)}


def completed_metadata(file: Path, metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Add the run and its ε, which release 0.1.0 kept only in the store, if that is at hand."""
    if "privacy" in metadata or (folder := run_folder_of(file)) is None:
        return metadata
    summary = summarise(read_events(folder, peaks_only=True))
    names = {"run_id": summary.run_id, "name": summary.name}
    return {**metadata, **names, **privacy_metadata(summary.privacy)}


def run_folder_of(file: Path) -> Path | None:
    """Return None for a model that lies apart from its run."""
    is_in_run = file.name == MODEL_NAME and file.with_name(DATABASE).is_file()
    return file.parent if is_in_run else None
