"""Turns one run's events into Prometheus metrics. docs/reference/metrics.md lists them."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from flowerbed.exposition import family
from flowerbed.metrics import ACCURACY, LOSS, metrics_of
from flowerbed.strategy import Finding
from flowerbed_server import events
from flowerbed_server.lineage import cost_of
from flowerbed_server.monitoring.device_metrics import DeviceMetrics
from flowerbed_server.runs.labels import earlier_terms
from flowerbed_server.runs.statistics import jain
from flowerbed_server.runs.tally import Reported
from flowerbed_server.runtime_traits import traits_of

ACCURACY_PERCENTS = range(5, 100, 5)
"""The accuracies whose time is noted."""

MOST_FINDINGS = 500

_STATES = ("preparing", "training", *get_args(events.Status))


class RunMetrics:
    """Holds one run and nothing else, so that a process's series do not pile up over its runs.

    The `run` label comes from the scrape target.
    """

    def __init__(self, created: events.RunCreated) -> None:
        self._lock = threading.Lock()
        self._created = created
        self._terms = _privacy_terms(created)
        self._registry = CollectorRegistry()
        self._devices = DeviceMetrics(self._registry, created.evaluation_split, self._terms)
        self._devices.enrol(created.devices)
        self._state = "preparing"
        self._began = False
        self._seconds = 0.0
        self._progressed_at = time.monotonic()
        self._updates: Counter[str] = Counter()
        self._rounds = self._buffered = 0
        self._epsilons: dict[str, float] = {}
        self._prepared: set[str] = set()
        self._scored_version = -1
        self._scored: str | None = None  # whether the whole split was scored, or a part
        self._metrics: dict[str, float] = {}
        self._reported = Reported()
        self._reached: dict[str, float] = {}
        owns = {device.name: device.privacy(created.experiment) for device in created.devices}
        budgets = {name: own.budget for name, own in owns.items() if own and own.budget}
        for name, budget in budgets.items():
            self._devices.set_budget(name, budget)
        self._budget = max(budgets.values(), default=None)
        self._findings: dict[tuple[str, str], float] = {}
        self._note_findings(() if created.experiment.privacy else created.findings)

    def observe(self, event: events.Event) -> None:
        with self._lock:
            self._seconds = max(self._seconds, event.at)
            self._devices.observe(event)
            self._observe_run(event)

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        with self._lock:
            families = [*self._run_families(), *self._registry.collect()]
        for each in families:
            # The library adds a series with the time at which each other one was made.
            each.samples = [s for s in each.samples if not s.name.endswith("_created")]
        return [each for each in families if each.samples]

    def _observe_run(self, event: events.Event) -> None:
        match event:
            case events.UpdateReceived():
                self._updates[event.device] += 1
                self._buffered += 1
                self._progressed_at = time.monotonic()
            case events.DevicePrepared():
                self._prepared.add(event.device)
            case events.PrivacySpent():
                self._epsilons[event.device] = event.epsilon
            case events.RoundClosed():
                self._buffered -= len(event.contributions)
                self._rounds = event.version
            case events.UpdatesDiscarded():
                self._buffered -= len(event.instruction_ids)
            case events.ModelEvaluated():
                self._note_scores(event)
            case events.MetricsReported():
                self._note_report(event)
            case events.FindingsMade():
                self._note_findings(event.findings)
            case events.TrainingBegan():
                self._state, self._began = "training", True
                self._progressed_at = time.monotonic()
            case events.RunResumed():
                self._state = "training" if self._began else "preparing"
                self._progressed_at = time.monotonic()
            case events.RunEnded():
                self._state = event.status

    def _note_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            key = (finding.name, finding.subject)
            if key in self._findings or len(self._findings) < MOST_FINDINGS:
                self._findings[key] = finding.value

    def _note_scores(self, event: events.ModelEvaluated) -> None:
        if not any(score.records for score in event.scores.values()):
            return
        found = metrics_of(event.scores.values())
        for percent in ACCURACY_PERCENTS:
            if event.complete and ACCURACY.reaches(found.get(ACCURACY.name), percent / 100):
                earlier = self._reached.get(str(percent), event.model_at)
                self._reached[str(percent)] = min(earlier, event.model_at)
        if event.version < self._scored_version:  # a slow device's score can come in late
            return
        self._scored_version = event.version
        self._scored, self._metrics = "all" if event.complete else "part", found
        # The laptop scores the held-out records even of a device that never took part.
        for device in self._prepared.intersection(event.scores):
            self._devices.set_score(device, event.scores[device], self._created.metric.name)

    def _note_report(self, event: events.MetricsReported) -> None:
        self._reported.add(event.version, event.metrics)
        latest = {key: self._reported.latest(key) for key in self._reported.values}
        if event.score:
            self._created = self._created.model_copy(update={"metric": event.score.metric})
            latest[event.score.metric.name] = latest[event.score.key]
        self._scored = "all"
        self._metrics = {key: math.nan if value is None else value for key, value in latest.items()}

    def _score_families(self, scored: str) -> Iterator[Metric]:
        labels = {"scored": scored, "split": self._created.evaluation_split}
        found, name = self._metrics, self._created.metric.name
        accuracy, score = found.get(ACCURACY.name), found.get(name, math.nan)
        yield family("run_accuracy_ratio", "The global model's accuracy.", accuracy, **labels)
        yield family("run_loss", "Its mean loss.", found.get(LOSS.name, math.nan), **labels)
        yield family("run_score", "Its score by the run's metric.", score, metric=name, **labels)
        yield family(
            "run_metric", "Its score by each of the task's metrics.", found, "metric", **labels
        )

    def _run_families(self) -> Iterator[Metric]:
        created, terms = self._created, self._terms
        yield family("run_info", "What the run is.", 1, **_description(created), **terms)
        began = datetime.fromisoformat(created.created).timestamp()
        yield family("run_start_time_seconds", "When it was created, in Unix time.", began)
        states = {state: state == self._state for state in _STATES}
        yield family("run_state", "1 for the state that it is in.", states, "state")
        yield family("run_devices", "Devices in the run.", len(created.devices))
        yield family("run_devices_online", "Those in reach.", len(self._devices.in_reach))
        yield family("run_training_seconds", "The run's clock at its latest event.", self._seconds)
        if self._state == "training":
            quiet = time.monotonic() - self._progressed_at
            yield family("run_quiet_seconds", "Real time since the latest update.", quiet)
        yield family("run_rounds_total", "Aggregations.", self._rounds)
        yield family("run_updates_total", "Valid updates.", self._updates.total())
        yield family("run_buffered_updates", "Updates that wait for a round.", self._buffered)
        if self._scored:
            yield from self._score_families(self._scored)
        yield family(
            "run_time_to_accuracy_seconds",
            "When it first had this accuracy.",
            self._reached,
            "percent",
            split=created.evaluation_split,
        )
        evenness = jain([self._updates[device.name] for device in created.devices])
        yield family("run_participation_fairness_ratio", "Jain's index of update counts.", evenness)
        highest = max(self._epsilons.values(), default=None)
        yield family("run_highest_epsilon", "The most that a device spent.", highest, **terms)
        yield family("run_epsilon_budget", "The most that one may.", self._budget, **terms)
        found = GaugeMetricFamily(
            "flowerbed_finding", "What a strategy last found.", labels=["name", "subject"]
        )
        for key, value in self._findings.items():
            found.add_metric(key, value)
        yield found


def _privacy_terms(created: events.RunCreated) -> dict[str, str]:
    """Return the labels without which an ε means nothing."""
    if (privacy := created.experiment.privacy) is None:
        return {}
    return {
        "delta": f"{privacy.delta:g}",
        "accountant": privacy.accountant,
        "guarantee": "none" if privacy.reproducible_noise else "holds",
        "unit": privacy.unit,
        "noise": privacy.noise,
        "conditions": _conditions(created) or "none",
    }


def _conditions(created: events.RunCreated) -> str:
    return " and ".join(dict.fromkeys(each.kind for each in created.privacy_conditions))


def _description(created: events.RunCreated) -> dict[str, str]:
    experiment = created.experiment
    cost = cost_of(created.started_from, experiment.privacy.unit) if experiment.privacy else None
    earlier = earlier_terms(cost.epsilon if cost else None, created.privacy_conditions)
    caveats = {
        "emulated": created.emulated,
        "virtual time": traits_of(created.runtime).virtual_time,
        "synthetic data": created.synthetic_data,
        "continued": created.started_from,
        "not private": experiment.privacy is None and not experiment.app,
        "Flower app: its own metrics, privacy not accounted": experiment.app,
        "no privacy guarantee": experiment.privacy and experiment.privacy.reproducible_noise,
        f"ε conditional on {_conditions(created)}": created.privacy_conditions,
        earlier: earlier,
        "scored on validation": created.evaluation_split == "validation",
        "exposes records": created.exposes_records,
        "ε by filter: quote the budget": experiment.privacy and experiment.privacy.filter,
    }
    listed = ", ".join(caveat for caveat, applies in caveats.items() if applies)
    return {
        "experiment": experiment.name,
        "task": experiment.task.name,
        "strategy": experiment.strategy.name,
        "runtime": created.runtime,
        "split": created.evaluation_split,
        "emulated": str(created.emulated).lower(),
        "caveats": f"[{listed or 'as measured'}]",
    }
