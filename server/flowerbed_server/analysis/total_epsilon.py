"""Bounds the ε that several runs together spend on one record of the data that they share.

Rényi divergences add up over runs. Within one partition a record lies in one shard, so it bears
only that shard's releases. Another partition may put it in any shard. So the bound takes the worst
shard of each partition, order by order, and adds those.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flowerbed.privacy.accounting import ORDERS, RenyiAccountant, conversion, curve
from flowerbed.privacy.filters import RenyiFilter
from flowerbed.privacy.releases import Budget, PrivacyUnit
from flowerbed.privacy.renyi import Floats
from flowerbed_server.analysis.provenance import BOARDS_DATA
from flowerbed_server.analysis.reading import AnalysedRun, Result
from flowerbed_server.lineage import cost_of
from flowerbed_server.runs.summary import DevicePrivacy, RunPrivacy

Unbounded = Literal["not_private", "no_guarantee", "unreadable"]

GROUPING_KEYS = ("group_column", "pattern", "manifest")


@dataclass(frozen=True)
class TotalEpsilon:
    data: str
    runs: int  # all that trained on it: unfinished, repeated and superseded ones too
    partitions: int
    unbounded_by: tuple[Unbounded, ...]  # empty where `private` bounds all of the runs
    private_runs: int
    private: RunPrivacy | None  # the runs that have a guarantee, composed


def total_epsilons(runs: Sequence[AnalysedRun]) -> list[TotalEpsilon]:
    """Return a total for each data set that several runs used, if any of them is private."""
    used = [run for run in runs if run.status == "unreadable" or _has_trained(run.result)]
    return [
        _total(group)
        for group in _by_data(used)
        if len(group) > 1 and any(run.experiment.privacy for run in group)
    ]


def _has_trained(result: Result | None) -> bool:
    devices = result.summary.devices if result else ()
    return any(each.updates_received or (each.privacy and each.privacy.steps) for each in devices)


def _by_data(runs: Iterable[AnalysedRun]) -> list[list[AnalysedRun]]:
    """Group runs that share a folder or a fingerprint, since either means shared records."""
    groups: list[tuple[set[Hashable], list[AnalysedRun]]] = []
    for run in runs:
        fingerprint = run.result and run.result.created.data_fingerprint
        keys: set[Hashable] = {run.experiment.task.data, *filter(None, [fingerprint])}
        alike = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if not group[0] & keys]
        members = [member for _, others in alike for member in others]
        groups.append((keys.union(*(other for other, _ in alike)), [*members, run]))
    return [members for _, members in groups]


def _total(runs: Sequence[AnalysedRun]) -> TotalEpsilon:
    causes = [_unbounded_by(run.result) for run in runs]
    private = [r.result for r, cause in zip(runs, causes, strict=True) if r.result and not cause]
    task, results = runs[0].experiment.task, [run.result for run in runs if run.result]
    on_boards = not any(result.created.data_fingerprint for result in results)
    return TotalEpsilon(
        data=task.data.name if task.data else BOARDS_DATA if on_boards else task.name,
        runs=len(runs),
        partitions=min(
            len(set(map(_partition, results))), len(set(map(_partition_settings, runs)))
        ),
        unbounded_by=tuple(sorted(set(filter(None, causes)))),
        private_runs=len(private),
        private=_composed(private) if private else None,
    )


def _unbounded_by(result: Result | None) -> Unbounded | None:
    if result is None:
        return "unreadable"
    if result.summary.privacy is None:
        return "not_private"
    is_sound = result.summary.privacy.guaranteed and not result.summary.exposes_records
    return None if is_sound else "no_guarantee"


def _partition(result: Result) -> Hashable:
    """A board's own records stay on that board, so all such runs have the same, empty, one."""
    created = result.created
    shards = frozenset(device.shard for device in created.devices if device.shard)
    return shards or (created.run_id if created.data_fingerprint else None)


def _partition_settings(run: AnalysedRun) -> Hashable:
    """A validation run and a test run have other shards, though they may share a partition."""
    created = run.result and run.result.created
    data = created and (created.data_fingerprint, len(created.devices))
    return data, run.experiment.task.model_dump_json(), run.experiment.partition_seed


def _grouping(result: Result) -> Hashable:
    """Return the settings that decide whose a record is."""
    task = result.created.experiment.task
    return task.name, *(repr(task.options.get(key)) for key in GROUPING_KEYS)


def _composed(results: Sequence[Result]) -> RunPrivacy:
    """The total trusts all that any run does, and is for a person only if all runs agree on who."""
    terms = [result.summary.privacy for result in results if result.summary.privacy]
    delta = min(each.delta for each in terms)
    all_moments = all(each.accountant == "moments" for each in terms)
    accountant: RenyiAccountant = "moments" if all_moments else "rdp"
    by_group = all(each.unit == "group" for each in terms)
    unit: PrivacyUnit = "group" if by_group and len(set(map(_grouping, results))) == 1 else "record"
    cohort = max(each.min_cohort or 0 for each in terms) or None

    def epsilon(*, unmasked: bool) -> float:
        nothing = np.zeros(len(ORDERS[accountant]))
        spent: dict[Hashable, dict[str, Floats]] = defaultdict(dict)
        for result in results:
            shards = spent[_partition(result)]
            for device, own in zip(result.created.devices, result.summary.devices, strict=True):
                if own.privacy and own.privacy.events:
                    holder = device.shard or device.name
                    added = _divergences(own.privacy, accountant, unit, unmasked=unmasked)
                    shards[holder] = shards.get(holder, nothing) + added
        total = sum((np.max([nothing, *s.values()], axis=0) for s in spent.values()), nothing)
        return (
            max(0.0, float((total + conversion(delta, accountant)).min())) if total.any() else 0.0
        )

    with np.errstate(over="ignore"):
        changes = {
            "max_epsilon": epsilon(unmasked=False),
            "max_upload_epsilon": epsilon(unmasked=True) if cohort else None,
            "delta": delta,
            "accountant": accountant,
            "filter": False,
            "budget": None,
            "unit": unit,
            "noise": "distributed" if cohort else "local",
            "min_cohort": cohort,
            "pooled": any(each.pooled for each in terms),
            "encoder": " or ".join(sorted({e.encoder for e in terms if e.encoder})) or None,
        }
    return terms[0].model_copy(update=changes | _earlier_training(results, unit))


def _earlier_training(results: Sequence[Result], unit: PrivacyUnit) -> dict[str, object]:
    """The total stands on the runs that these started from, unless it counts them itself."""
    counted = {result.created.run_id for result in results}
    outside = [
        [r for r in each.created.started_from if r.run_id not in counted] for each in results
    ]
    conditions = (
        condition
        for result, earlier in zip(results, outside, strict=True)
        for condition in result.created.privacy_conditions
        if earlier or condition.kind != "start_from"
    )
    cost = cost_of(list(dict.fromkeys(run for runs in outside for run in runs)), unit)
    return {
        "conditions": tuple(dict.fromkeys(conditions)),
        "earlier_epsilon": cost and cost.epsilon,
        "earlier_delta": cost and cost.delta,
    }


def _divergences(
    privacy: DevicePrivacy, accountant: RenyiAccountant, unit: PrivacyUnit, *, unmasked: bool
) -> Floats:
    """Return a bound on one device's run at each of the accountant's orders."""
    if privacy.filter and privacy.budget:
        # Adaptive noise promises only the whole budget, at the filter's order and those below it.
        budget = Budget(epsilon=privacy.budget, delta=privacy.delta)
        own = RenyiFilter.for_cap(budget, "moments" if privacy.accountant == "moments" else "rdp")
        orders, bound = np.array(ORDERS[accountant]), budget.epsilon - own.conversion
        if privacy.events[0].unit == unit:
            return np.where(orders <= own.order, bound, np.inf)
        # A record's change removes one person and adds another: the weak triangle inequality.
        return np.where(
            2 * orders <= own.order, bound * (1 + (orders - 0.5) / (orders - 1)), np.inf
        )
    events = [r if unmasked else r.as_claimed for r in privacy.events]
    events = [r if unit == "group" else r.per_record for r in events]
    steps = [r.steps * curve(r.sample_rate, r.noise_multiplier, accountant) for r in events]
    total: Floats = np.sum(steps, axis=0)
    return total
