"""What must be said wherever a run's figures are shown."""

from collections.abc import Iterable
from dataclasses import dataclass

from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed_server.runs.summary import Absence, DevicePrivacy, DeviceSummary, RunPrivacy, Summary
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import epsilon_text


@dataclass(frozen=True)
class Label:
    word: str
    meaning: str
    grave: bool = False

    @property
    def in_full(self) -> str:
        return f"{as_sentence(self.word)} {self.meaning}"


def as_sentence(words: str) -> str:
    """Only a Latin first letter is raised, so that ε stays ε."""
    return f"{words[0].upper() if words[0].isascii() else words[0]}{words[1:]}."


SIMULATED = Label("simulated", "Times are virtual: computed from board profiles, not measured.")
EMULATED = Label(
    "emulated",
    "Devices are processes on one computer, slowed to mimic boards. "
    "CPU, RAM, sensors and latency are that computer's.",
)
SYNTHETIC = Label("synthetic data", "The data is generated, so scores say nothing about real data.")
OVERLOADED = Label(
    "overloaded", "The computer was too busy to keep the emulated boards' speeds in proportion."
)
NO_GUARANTEE = Label(
    "no privacy guarantee",
    "The noise is reproducible from the seed, so ε is for study only.",
    grave=True,
)
EXPOSED = Label(
    "exposes records",
    "Devices sent each training record's features and label to the server, unprotected.",
    grave=True,
)
FILTERED = Label(
    "ε by filter",
    "The noise adapts to the run, so ε is how much of its budget a device has used. "
    "The guarantee to quote is the budget.",
)
VALIDATION = Label(
    "validation",
    "Runs with this label were scored on the validation split, which is for choosing settings.",
)
CONTINUED = Label(
    "continued",
    "Training began from an earlier run's model. Times, rounds and bytes leave that run out.",
)
UNACCOUNTED = "Flowerbed does not account a Flower app's privacy, so it gives no ε."
FLOWER_APP = Label(
    "Flower app", f"Its metrics are its own, on whichever data it chose. {UNACCOUNTED}"
)

ABSENCES: dict[Absence, str] = {
    "never_joined": "never joined",
    "refused": "refused to train",
    "cap_reached": "reached its lifetime privacy cap",
}

_UNITS = {
    "record": "one training record on one device",
    "group": "all the training records of one person on one device",
}


def trusted(privacy: RunPrivacy) -> str:
    holder = "the device that holds the record" + "s" * (privacy.unit == "group")
    holder = "the one device that is given all records" if privacy.pooled else holder
    if privacy.noise == "local":
        return holder
    return (
        f"{holder}, {privacy.min_cohort} devices of each sum to add their noise and keep it "
        "secret, and the server to follow the protocol"
    )


def _trust_terms(privacy: RunPrivacy) -> str:
    shared = f"{privacy.min_cohort} devices and secure aggregation" * (privacy.noise != "local")
    parties = ", ".join(filter(None, ["a central device" * privacy.pooled, shared]))
    return f"trusts {parties}" if parties else "server not trusted"


def earlier_terms(epsilon: float | None, conditions: Iterable[EpsilonCondition]) -> str:
    if epsilon is not None:
        return f"on top of an earlier ε of {epsilon_text(epsilon)}"
    has_earlier = any(each.kind == "start_from" for each in conditions)
    return "earlier training not counted" * has_earlier


def labels(summary: Summary) -> list[Label]:
    simulated = traits_of(summary.runtime).virtual_time
    applies = {
        SIMULATED: simulated,
        EMULATED: summary.emulated and not simulated,
        OVERLOADED: summary.emulated and not simulated and any(map(_lagged, summary.devices)),
        FLOWER_APP: summary.is_app,
        SYNTHETIC: summary.synthetic_data,
        NO_GUARANTEE: summary.privacy is not None and not summary.privacy.guaranteed,
        EXPOSED: summary.exposes_records,
        FILTERED: summary.privacy is not None and summary.privacy.filter,
        CONTINUED: bool(summary.started_from),
        VALIDATION: summary.evaluation_split == "validation",
    }
    return [label for label, holds in applies.items() if holds]


def _lagged(device: DeviceSummary) -> bool:
    """Whether its updates took far longer than the slowdown times their CPU time, as is meant."""
    means = device.means
    meant = device.slowdown * ((means.cpu_user_seconds or 0) + (means.cpu_system_seconds or 0))
    return device.profile is not None and (means.train_seconds or 0) > 1.5 * meant + 0.05


def epsilon_terms(privacy: RunPrivacy) -> str:
    """Return, in a few words, what an ε means nothing without."""
    terms = [
        f"δ = {privacy.delta:g}",
        f"{privacy.accountant} filter" if privacy.filter else privacy.accountant,
        f"per {privacy.unit}",
        _trust_terms(privacy),
        "conditional" if privacy.conditions else "",
        earlier_terms(privacy.earlier_epsilon, privacy.conditions),
        "" if privacy.guaranteed else "no guarantee",
    ]
    return ", ".join(filter(None, terms))


def epsilon_notes(runs: Iterable[RunPrivacy | None], *, remedies: bool = True) -> list[str]:
    """Return the same in full sentences, for the ε of all these runs."""
    private = [run for run in runs if run]
    notes = (
        f"ε is for {_UNITS[run.unit]} ({epsilon_terms(run)}). It trusts only {trusted(run)}."
        for run in private
    )
    return [*dict.fromkeys(notes), *condition_notes(private, remedies=remedies)]


def condition_notes(runs: Iterable[RunPrivacy | None], *, remedies: bool = True) -> list[str]:
    private = [run for run in runs if run]
    conditions = (
        f"ε is conditional on {each.description}." + (f" {each.remedy}" if remedies else "")
        for run in private
        for each in run.conditions
    )
    encoders = (
        f"ε does not cover the data that {run.encoder} was pretrained on."
        for run in private
        if run.encoder
    )
    notes = [*upload_notes(private), *dict.fromkeys(conditions), *total_notes(private)]
    return [*notes, *dict.fromkeys(encoders)]


def upload_notes(runs: Iterable[RunPrivacy]) -> list[str]:
    uploads = [run.max_upload_epsilon for run in runs if run.max_upload_epsilon]
    alone = (
        "ε is that of the devices' sum, if the server follows the protocol. One device's "
        f"uploads, seen unmasked, have ε = {epsilon_text(max(uploads, default=0))} at most."
    )
    return [alone] * bool(uploads)


def total_notes(runs: Iterable[RunPrivacy]) -> list[str]:
    totals = [
        (run.promised_epsilon + run.earlier_epsilon, run.delta + run.earlier_delta)
        for run in runs
        if run.guaranteed and run.max_epsilon  # a run that has yet to train has no total
        if run.earlier_epsilon is not None and run.earlier_delta is not None
    ]
    if not totals:
        return []
    epsilon, delta = map(max, zip(*totals, strict=True))
    return [
        f"Together with its earlier training, a model has ε = {epsilon_text(epsilon)} at most "
        f"(δ = {delta:g}), on the terms of all those runs."
    ]


def lack_of_epsilon(summary: Summary) -> str:
    return "not accounted" if summary.is_app else "not private"


def marked_epsilon(privacy: DevicePrivacy) -> str:
    return epsilon_text(privacy.epsilon) + ("" if privacy.confirmed else "*")


def highest_epsilon(summary: Summary) -> str:
    """Return the highest ε of a private run, marked if it is only an upper bound."""
    spent = [device.privacy for device in summary.devices if device.privacy]
    return marked_epsilon(max(spent, key=lambda privacy: (privacy.epsilon, privacy.confirmed)))


def unconfirmed_note(summary: Summary) -> str | None:
    """Explain the mark that `marked_epsilon` adds, if any device has it."""
    if all(device.privacy is None or device.privacy.confirmed for device in summary.devices):
        return None
    return "* An upper bound: it counts updates that were requested but never confirmed."
