"""What a run's ε is conditional on: something read from the training data without noise."""

from typing import Literal

from flowerbed.values import Value


class EpsilonCondition(Value):
    kind: Literal[
        "partition",
        "subset",
        "classes",
        "shape",
        "layout",
        "encoding",
        "scaling",
        "windows",
        "groups",
        "start_from",
        "release_0_1",
    ]
    description: str  # reads on from "ε is conditional on"
    setting: str  # the key that removes it
    remedy: str  # a sentence, which names no value that was read from the data


FROM_RELEASE_0_1 = EpsilonCondition(
    kind="release_0_1",
    description="the partition of Flowerbed 0.1.0, in which one record could move hundreds of "
    "others, and on any classes or shapes that it read from the data",
    setting="task.partition.stratified",
    remedy="Run the experiment again, with 'task.partition.stratified: false'.",
)


def delta_warning(delta: float, records: int) -> str | None:
    """A mechanism that publishes each record with probability δ meets any (ε, δ)."""
    if delta * records < 0.1:
        return None
    return (
        f"δ = {delta:g} is not well below 1/N for these {records:,} training records: it would "
        f"allow {delta * records:.2g} of them to be published outright. Set privacy.delta to "
        f"{10.0 ** -len(str(10 * records)):.0e} or less."
    )
