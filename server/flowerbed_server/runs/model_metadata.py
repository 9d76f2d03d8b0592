"""What a model says of its privacy, in its own file and in what is made from that."""

from collections.abc import Mapping
from pathlib import Path

from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.prediction import MODEL_NAME
from flowerbed.tasks.registry import shareable_json
from flowerbed_server.runs.labels import epsilon_notes
from flowerbed_server.runs.store import DATABASE, read_events
from flowerbed_server.runs.summary import RunPrivacy, summarise
from flowerbed_server.wording import epsilon_text


def privacy_metadata(privacy: RunPrivacy | None) -> dict[str, str]:
    if privacy is None:
        return {"privacy": "null", "privacy_statement": "Trained without differential privacy."}
    bound = f"ε ≤ {epsilon_text(privacy.promised_epsilon, 3)} on every device."
    statement = " ".join([bound, *epsilon_notes([privacy], remedies=False)])
    return {"privacy": privacy.model_dump_json(), "privacy_statement": statement}


def shareable_metadata(file: Path, metadata: Mapping[str, str]) -> Mapping[str, str]:
    """Release 0.1.0 noted where the data lay, and kept the ε only in the run's store.

    The result lacks `privacy` where that store is not at hand.
    """
    if "privacy" in metadata:
        return metadata
    task = TaskSettings.model_validate_json(metadata["task"])
    shared = {**metadata, "task": shareable_json(task)}
    if file.name != MODEL_NAME or not file.with_name(DATABASE).is_file():
        return shared
    return shared | privacy_metadata(summarise(read_events(file.parent, peaks_only=True)).privacy)
