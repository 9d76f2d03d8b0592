"""Builds a run's summary from its events."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from flowerbed.experiment.budgets import upload_epsilon
from flowerbed.experiment.settings import PrivacySettings, StopSettings
from flowerbed.metrics import ACCURACY, LOSS, Metric, chance_of, metrics_of, never_predicted
from flowerbed.privacy.conditions import delta_warning
from flowerbed.protocol.measures import Reason
from flowerbed_server.events import Event, RunCreated
from flowerbed_server.lineage import cost_of
from flowerbed_server.runs.statistics import (
    Convergence,
    Criteria,
    Scoreboard,
    TargetSource,
    chance_ceiling,
    convergence,
    default_target,
    spread_of,
)
from flowerbed_server.runs.summary import (
    Absence,
    DevicePrivacy,
    DeviceSummary,
    Means,
    MessageTotals,
    RunPrivacy,
    Spreads,
    Summary,
    Totals,
)
from flowerbed_server.runs.tally import DeviceTally, Tally
from flowerbed_server.wording import printable, some_of

_NO_END = "The run has no recorded end: it is still going, or it was killed."


def summarise(events: Iterable[Event]) -> Summary:
    stream = iter(events)
    tally = Tally.from_first(stream)
    scores = Scoreboard(tally.created.metric)
    for event in stream:
        tally.add(event)
        scores.add(event)
    return summary_of(tally, scores)


def summary_of(tally: Tally, scores: Scoreboard | None = None) -> Summary:
    created, experiment = tally.created, tally.created.experiment
    scored = tally.evaluation is not None and tally.evaluation.version == tally.rounds
    # A Flower app prepares no device, and so none is missing from it.
    began = tally.began and any(device.prepared for device in tally.devices.values())
    devices = tuple(_device(device, tally, began) for device in tally.devices.values())
    latest, metric = tally.latest_scores, created.metric
    chance, records = chance_of(metric, latest), sum(score.records for score in latest) or None
    ceiling = chance_ceiling(chance, records, metric)
    final = metrics_of(latest if scored else ()) | tally.reported.of(tally.rounds)
    missed = tuple(created.classes[n] for n in never_predicted(latest if scored else ()))
    return Summary(
        kind="flower-app" if experiment.app else "experiment",
        run_id=created.run_id,
        name=experiment.name,
        created=created.created,
        status=tally.ended.status if tally.ended else "stopped",
        reason=tally.ended.reason if tally.ended else _NO_END,
        ended=tally.ended is not None,
        resumes=tally.resumes,
        runtime=created.runtime,
        emulated=created.emulated,
        synthetic_data=created.synthetic_data,
        exposes_records=created.exposes_records,
        data_fingerprint=None if experiment.privacy else created.data_fingerprint,
        strategy=experiment.strategy.name,
        seed=experiment.seed,
        seconds=tally.seconds,
        rounds=tally.rounds,
        updates=tally.updates,
        discarded_by_reason=dict(tally.discarded),
        evaluation_split=created.evaluation_split,
        **_scores(final, tally),
        loss=final.get(_beside(tally.score_key, LOSS.name)),
        metric=metric,
        chance_score=chance,
        never_predicted=missed,
        chance_accuracy=chance_of(ACCURACY, latest),
        scored_records=records,
        convergence=_convergence(scores, created, ceiling) if scores else None,
        bytes_down=_sum(device.totals.bytes_down for device in devices),
        bytes_up=_sum(device.totals.bytes_up for device in devices),
        spreads=Spreads(
            participation=spread_of(device.participation for device in devices),
            influence=spread_of(device.influence for device in devices),
            accuracy=spread_of(device.accuracy for device in devices),
            score=spread_of(device.score for device in devices),
            epsilon=spread_of(device.privacy.epsilon for device in devices if device.privacy),
        ),
        findings=tuple(tally.findings.values()),
        warnings=(
            *_warnings(created, devices),
            *_own_data_warnings(tally),
            *class_warnings(missed),
            *tally.warnings,
        ),
        started_from=created.started_from,
        privacy=run_privacy(tally),
        devices=devices,
        score_key=tally.score_key,
        messages={name: MessageTotals(**asdict(each)) for name, each in tally.messages.items()},
    )


def _beside(score_key: str | None, name: str) -> str:
    """Return the key of a metric that has the same source as the score."""
    return f"{score_key.partition('/')[0]}/{name}" if score_key else name


def _warnings(created: RunCreated, devices: Sequence[DeviceSummary]) -> tuple[str, ...]:
    """How many records boards have of their own is known only once they have joined."""
    privacy, records = created.experiment.privacy, sum(d.train_records or 0 for d in devices)
    is_own = not any(device.shard for device in created.devices)
    late = delta_warning(privacy.delta, records) if privacy and is_own else None
    return (*created.warnings, late) if late else created.warnings


def _own_data_warnings(tally: Tally) -> list[str]:
    prepared = [(device, device.prepared) for device in tally.devices.values() if device.prepared]
    changed = [
        f"{device.name} (from {device.first_train_records:,} to {latest.train_records:,})"
        for device, latest in prepared
        if device.first_train_records != latest.train_records
    ]
    troubled = [device.name for device, latest in prepared if latest.has_file_problems]
    warnings = [f"The training records changed during the run on {some_of(changed)}."]
    return warnings * bool(changed) + ([file_problems_line(troubled)] if troubled else [])


def file_problems_line(boards: Sequence[str]) -> str:
    return (
        f"Some of the recordings on {some_of(boards)} were left out, or look wrong. Their names "
        "stay on the board: see 'flowerbed fleet logs --journal'."
    )


def class_warnings(missed: Sequence[str]) -> list[str]:
    if not missed:
        return []
    names = some_of([repr(printable(name, 40)) for name in missed], 6)
    return [
        f"The final model never predicts {names}, and accuracy can hide that. Judge it by "
        "macro-F1 or UAR, and try training.class_weights or more training."
    ]


def stop_target(stop: StopSettings, metric: Metric) -> tuple[float | None, TargetSource]:
    """Return the value of the metric at which a run stops, and the key that gives it."""
    if stop.target is None and metric == ACCURACY:
        return stop.accuracy, "stop.accuracy"
    return stop.target, "stop.target"


def _convergence(
    scores: Scoreboard, created: RunCreated, ceiling: float | None
) -> Convergence | None:
    metric = created.metric
    given, source = stop_target(created.experiment.stop, metric)
    criteria = Criteria(
        metric=metric,
        target=default_target([scores.curve], ceiling, metric) if given is None else given,
        target_source="default" if given is None else source,
        target_is_at_chance=metric.reaches(ceiling, given),
    )
    return convergence(scores.curve, criteria, scores.epsilons)


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def run_privacy(tally: Tally) -> RunPrivacy | None:
    settings = tally.created.experiment.privacy
    if settings is None:
        return None
    owns = (device.privacy(tally.created.experiment) for device in tally.created.devices)
    uploads = (
        upload_epsilon(d.spent.releases, settings) or 0.0 for d in tally.devices.values() if d.spent
    )
    is_shared = settings.noise == "distributed"
    earlier = cost_of(tally.created.started_from, settings.unit)
    return RunPrivacy(
        guaranteed=not settings.reproducible_noise,
        max_epsilon=max((d.spent.epsilon for d in tally.devices.values() if d.spent), default=0.0),
        delta=settings.delta,
        accountant=settings.accountant,
        filter=settings.filter,
        budget=max((own.budget for own in owns if own and own.budget), default=None),
        clip_norm=settings.clip_norm,
        unit=settings.unit,
        noise=settings.noise,
        min_cohort=settings.cohort if is_shared else None,
        max_upload_epsilon=max(uploads, default=0.0) if is_shared else None,
        conditions=tally.created.privacy_conditions,
        pooled=tally.created.pools_data,
        encoder=tally.created.environment.get("encoder"),
        earlier_epsilon=earlier.epsilon if earlier else None,
        earlier_delta=earlier.delta if earlier else None,
    )


def _scores(final: dict[str, float], tally: Tally) -> dict[str, Any]:
    """Return the fields that hold the final model's metrics, for a run or one of its devices."""
    score = final.get(tally.score_key or tally.created.metric.name)
    return {
        "accuracy": score if tally.created.metric == ACCURACY else final.get(ACCURACY.name),
        "score": score,
        "metrics": {name: value for name, value in final.items() if name != LOSS.name},
    }


def _device(device: DeviceTally, tally: Tally, began: bool) -> DeviceSummary:
    is_final = device.score_version == tally.rounds
    final = metrics_of([device.score] if device.score and is_final else ())
    final |= device.reported.of(tally.rounds)
    settings = device.participant.privacy(tally.created.experiment)
    absence = _absence(device, settings) if began else None
    dropouts = device.dropouts + Counter({"never_joined": int(absence == "never_joined")})
    return DeviceSummary(
        name=device.name,
        profile=device.participant.profile,
        tier=device.participant.tier,
        slowdown=device.participant.slowdown,
        engine=device.engine,
        train_records=device.prepared.train_records if device.prepared else None,
        test_records=device.prepared.test_records if device.prepared else None,
        updates=device.updates,
        updates_received=device.received,
        discarded_by_reason=dict(device.discarded),
        participation=device.updates / tally.updates if tally.updates else None,
        influence=device.weight.total / tally.weight if tally.weight else None,
        mean_staleness=device.staleness.value,
        mean_weight=device.weight.value,
        **_scores(final, tally),
        absence=absence,
        dropouts=dropouts.total(),
        dropouts_by_reason=dict(dropouts.most_common()),
        throttled_updates=device.throttled_updates,
        peak_rss_bytes=device.peak_rss_bytes,
        memory_bytes=device.info.memory_bytes if device.info else None,
        totals=Totals(**{name: device.total(name) for name in Totals.model_fields}),
        means=Means(**{name: device.mean(name) for name in Means.model_fields}),
        privacy=_privacy(device, settings) if settings else None,
    )


def _absence(device: DeviceTally, settings: PrivacySettings | None) -> Absence | None:
    if (ending := device.retirement) is not None:
        # Release 0.1.0 did not record `at_cap`, but a run without a budget can have spent none.
        if ending.reason is Reason.BUDGET_SPENT and (
            ending.at_cap or (settings and not settings.budget)
        ):
            return "cap_reached"
        if ending.reason is Reason.REFUSED:
            return "refused"
    return None if device.prepared else "never_joined"


def _privacy(device: DeviceTally, settings: PrivacySettings) -> DevicePrivacy:
    releases = device.spent.releases if device.spent else ()
    return DevicePrivacy(
        epsilon=device.spent.epsilon if device.spent else 0.0,
        delta=settings.delta,
        accountant=settings.accountant,
        filter=settings.filter,
        budget=settings.budget,
        guaranteed=not settings.reproducible_noise,
        confirmed=device.spent.confirmed if device.spent else True,
        steps=sum(release.steps for release in releases),
        sample_rate=_only({release.sample_rate for release in releases}),
        noise_multiplier=_only({release.as_claimed.noise_multiplier for release in releases}),
        events=releases,
        upload_epsilon=upload_epsilon(releases, settings),
    )


def _only(values: set[float]) -> float | None:
    return next(iter(values)) if len(values) == 1 else None
