"""What both audits report: checks, and the verdict that follows from them."""

from typing import Any, Literal, Self

from pydantic import computed_field

from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import is_own
from flowerbed.experiment.settings import Experiment, PrivacySettings
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.privacy.releases import Accountant, NoiseSource, PrivacyUnit
from flowerbed.values import Value
from flowerbed_server.events import RunCreated
from flowerbed_server.runs.summary import RunPrivacy

Verdict = Literal["passed", "inconclusive", "failed"]

FALSE_ALARM_RATE = 1e-6  # of a whole audit
TAIL = FALSE_ALARM_RATE / 25  # of one tail of one test; an audit has fewer than 25


class Check(Value):
    name: str
    verdict: Verdict
    measured: str  # a phrase
    problems: tuple[str, ...] = ()  # why it failed, or what would make it conclusive

    @classmethod
    def of(
        cls, name: str, measured: str, faults: dict[str, bool], doubt: str | None = None
    ) -> Self:
        """`faults` says whether each was found. `doubt` is given if one could have been missed."""
        if found := tuple(fault for fault, is_found in faults.items() if is_found):
            return cls(name=name, verdict="failed", measured=measured, problems=found)
        if doubt:
            return cls(name=name, verdict="inconclusive", measured=measured, problems=(doubt,))
        return cls(name=name, verdict="passed", measured=measured)


class AuditReport(Value):
    format: Literal[1] = 1
    claimed_epsilon: float
    delta: float
    accountant: Accountant
    filter: bool
    clip_norm: float
    unit: PrivacyUnit = "record"
    noise: NoiseSource = "local"
    min_cohort: int | None = None
    max_upload_epsilon: float | None = None  # under distributed noise, of uploads seen unmasked
    guaranteed: bool  # false with reproducible noise, whatever the verdict
    conditions: tuple[EpsilonCondition, ...]
    strategy_not_run: str | None = None  # the user's own; ε assumes that it opens no data itself
    noise_ratio: float  # the measured deviation over the stated one
    noise_margin: float  # how far below 1 chance alone may take it
    false_alarm_rate: float = FALSE_ALARM_RATE
    checks: tuple[Check, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        if self.failures:
            return "failed"
        return "inconclusive" if self.doubts else "passed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def failures(self) -> tuple[str, ...]:
        return self._problems("failed")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def doubts(self) -> tuple[str, ...]:
        return self._problems("inconclusive")

    @property
    def privacy(self) -> RunPrivacy:
        """The claim in the form that a run gives it, for labels."""
        return RunPrivacy(
            max_epsilon=self.claimed_epsilon,
            budget=None,
            **self.model_dump(include=set(RunPrivacy.model_fields)),
        )

    def _problems(self, verdict: Verdict) -> tuple[str, ...]:
        found = (p for check in self.checks if check.verdict == verdict for p in check.problems)
        return tuple(dict.fromkeys(found))


def claimed_privacy(experiment: Experiment) -> PrivacySettings:
    if experiment.privacy is None:
        raise InputError("The experiment claims no ε, so there is nothing to audit. Add 'privacy'.")
    return experiment.privacy


def terms_of(run: RunCreated, privacy: PrivacySettings) -> dict[str, Any]:
    """Return a report's fields that say what the claimed ε stands for."""
    shared = {"delta", "accountant", "filter", "clip_norm", "unit", "noise", "min_cohort"}
    strategy = run.experiment.strategy.name
    return {name: getattr(privacy, name) for name in shared} | {
        "guaranteed": not privacy.reproducible_noise,
        "conditions": run.privacy_conditions,
        "strategy_not_run": strategy if is_own(strategy) else None,
    }


def require_within(option: str, given: int, least: int, most: int) -> None:
    if not least <= given <= most:
        raise InputError(f"{option} cannot be {given}. Give {least} to {most:,}.")
