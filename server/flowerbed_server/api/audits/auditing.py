"""Audits the updates of the device that spends the most in an experiment."""

import itertools
import math
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from flowerbed.data.groups import groups_of
from flowerbed.data.records import Examples
from flowerbed.data.shards import Shard, write_shard
from flowerbed.errors import InputError
from flowerbed.experiment.budgets import upload_epsilon
from flowerbed.experiment.settings import Experiment, PrivacySettings
from flowerbed.files import user_cache
from flowerbed.privacy.releases import Release
from flowerbed.protocol.instructions import Instruction, LocalWork, Recipe
from flowerbed.tasks.examples import examples_of
from flowerbed.tasks.image.task import as_trained_on
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.scaling import FitsScaling
from flowerbed.tasks.task import Task, objective_of
from flowerbed.training.planning import TrainingPlan, for_unit, plan_training
from flowerbed.training.statistics import PROBE_OBJECTIVE, StatisticsExamples, linear_probe
from flowerbed.training.weights import first_model, get_arrays
from flowerbed_server.api.audits.accounting import accounting_check, keeps_budget
from flowerbed_server.api.audits.canaries import train_with_canaries
from flowerbed_server.api.audits.inspection import Inspected, Inspection, Subject
from flowerbed_server.api.audits.lower_bound import CONFIDENCE, Evidence, weigh
from flowerbed_server.api.audits.oracle import Oracle
from flowerbed_server.api.audits.refusals import cohort_check
from flowerbed_server.api.audits.scaling import OVERSIZE, scaling_check
from flowerbed_server.api.audits.updates import UpdateProbe, UpdateRequest
from flowerbed_server.api.audits.verdicts import (
    AuditReport,
    Check,
    claimed_privacy,
    require_within,
    terms_of,
)
from flowerbed_server.api.places import Say, Sim, say_nothing
from flowerbed_server.api.plans.planning import plan_experiment
from flowerbed_server.api.preflight import preflight
from flowerbed_server.coordinator.accounts import reported_epsilon
from flowerbed_server.events import Participant
from flowerbed_server.narration import Narrator
from flowerbed_server.runtimes.hosting import shards_folder
from flowerbed_server.runtimes.sim.watched import WatchedDevice
from flowerbed_server.strategies import strategy_of
from flowerbed_server.strategies.scaling import scaling_releases

LEAST_CANARIES, USUAL_CANARIES, MOST_CANARIES = 100, 2000, 100_000
MOST_UPDATES = 2000


class Audit(AuditReport):
    device: str
    engine: str
    steps: int  # that the claimed ε is for
    updates: int  # that were observed
    canaries: int
    lower_bound: float  # on the true ε
    confidence: float
    most_provable: float  # with so many canaries
    effect_ratio: float  # the records' measured effect over that of their clipped gradients
    effect_margin: float


@dataclass(frozen=True)
class _Device:
    """The audited device's part in the experiment."""

    experiment: Experiment
    participant: Participant
    privacy: PrivacySettings
    releases: Sequence[Release]
    task: Task
    part: str | None
    shard: Shard
    examples: Examples

    @property
    def claims(self) -> tuple[float, float | None]:
        """Its ε, and under distributed noise that of its uploads alone."""
        releases = tuple(self.releases)
        return reported_epsilon(releases, self.privacy), upload_epsilon(releases, self.privacy)

    @property
    def people(self) -> list[str | None] | None:
        return [each.group for each in self.shard.train] if self.privacy.unit == "group" else None

    def first_model(self) -> nn.Module:
        return first_model(self.task, self.experiment.seed).get_submodule(self.part or "")


def audit_experiment(
    experiment: Experiment,
    *,
    canaries: int = USUAL_CANARIES,
    updates: int | None = None,
    say: Say = say_nothing,
) -> Audit:
    """Train as that device would, on this computer. No real ledger is charged."""
    claimed_privacy(experiment)
    require_within("--canaries", canaries, LEAST_CANARIES, MOST_CANARIES)
    if updates is not None:
        require_within("--updates", updates, 1, MOST_UPDATES)
    narrator = Narrator(say)
    new = preflight(experiment, Sim(), narrator, synthetic=False)
    run, planned = new.created, plan_experiment(experiment).devices
    chosen = max(planned, key=lambda device: device.epsilon or 0)
    releases = [each for each in chosen.releases if each.mechanism == "sampled_gaussian"]
    participant = next(device for device in run.devices if device.name == chosen.name)
    privacy = participant.privacy(run.experiment)
    if not (privacy and releases):
        raise InputError("No device would take a step. See what `flowerbed plan` says.")
    task = as_trained_on(build_task(run.experiment.task), participant.tier)
    shard, progress = new.shards[chosen.name], narrator.progress("Computing features")
    examples = examples_of(task, shard.root, shard.train, user_cache(), progress)
    part = strategy_of(run.experiment, run.devices).parts.get(chosen.name)
    device = _Device(run.experiment, participant, privacy, releases, task, part, shard, examples)

    plan = plan_training(
        device.first_model(),
        task.input_shape,
        experiment.training,
        private=True,
        objective=objective_of(task),
    )
    plan = for_unit(plan, privacy)
    seen = _inspect(device, plan, updates, narrator)
    proven = _attack(device, plan, canaries, narrator)
    claimed, alone = device.claims
    return Audit(
        device=chosen.name,
        engine=plan.engine,
        steps=sum(release.steps for release in releases),
        updates=seen.updates,
        canaries=canaries,
        claimed_epsilon=claimed,
        max_upload_epsilon=alone,
        **terms_of(run, privacy),
        lower_bound=proven.epsilon,
        confidence=CONFIDENCE,
        most_provable=proven.most_provable,
        noise_ratio=seen.noise.value,
        noise_margin=seen.noise.margin,
        effect_ratio=seen.effect.value,
        effect_margin=seen.effect.margin,
        checks=(*seen.checks, _canary_check(proven, claimed, seen.checks)),
    )


def _inspect(
    device: _Device, plan: TrainingPlan, updates: int | None, narrator: Narrator
) -> Inspected:
    experiment, records = device.experiment, len(device.examples)
    model = device.first_model()
    oracle = Oracle(model, device.examples, plan.objective, device.people)
    steps = experiment.training.release(records, 1.0).steps
    batch_size = round(max(device.releases, key=lambda r: r.steps).sample_rate * records)
    template = Instruction(
        run=f"audit-{secrets.token_hex(4)}",
        device=device.participant.name,
        sequence=0,
        kind="train",
        recipe=Recipe(
            task=experiment.task.model_copy(update={"data": None}),
            shard=device.shard.id,
            training=experiment.training,
            privacy=device.privacy,
            tier=device.participant.tier,
            part=device.part,
            secure=device.privacy.noise == "distributed",
        ),
        version=0,
        seed=0,
        issued_at=0.0,
    )
    with tempfile.TemporaryDirectory(prefix="flowerbed-audit-") as scratch:

        def observer(name: str) -> UpdateProbe:
            write_shard(device.shard, shards_folder(Path(scratch, name)))
            return UpdateProbe(WatchedDevice(Path(scratch, name)), template, oracle, records)

        subject = Subject(
            device=observer("device"),
            copy=observer("copy"),
            oracle=oracle,
            records=records,
            first_model=get_arrays(model),
            requests=[
                UpdateRequest(batch_size, steps, release.noise_multiplier, device.privacy.clip_norm)
                for release in (each.as_claimed for each in device.releases)
            ],
            planned_updates=math.ceil(sum(release.steps for release in device.releases) / steps),
            seed=experiment.seed,
            reproducible=device.privacy.reproducible_noise,
        )
        seen = Inspection(subject, narrator.progress("Observing updates")).run(updates)
        scaling = _scaling_checks(device, template, Path(scratch, "scaling"))
        return replace(seen, checks=(*seen.checks, *scaling, *_rule_checks(device, subject)))


def _scaling_checks(device: _Device, template: Instruction, folder: Path) -> Iterator[Check]:
    for release in scaling_releases(device.experiment, device.privacy):
        task = device.task
        assert isinstance(task, FitsScaling)
        records, clip_norm = len(device.examples), device.privacy.clip_norm
        norm, model = min(1e6, OVERSIZE * clip_norm), linear_probe(task.statistics_width)
        examples = StatisticsExamples(task, device.examples, norm)
        oracle = Oracle(model, examples, PROBE_OBJECTIVE, device.people)
        write_shard(device.shard, shards_folder(folder))
        template = template.model_copy(update={"work": LocalWork(statistics_norm=norm)})
        probe = UpdateProbe(WatchedDevice(folder), template, oracle, records)
        request = UpdateRequest(records, 1, release.noise_multiplier, clip_norm)
        yield scaling_check(probe, request, get_arrays(model))


def _rule_checks(device: _Device, subject: Subject) -> Iterator[Check]:
    """These come last, since they charge the copy's ledger for runs of their own."""
    probe, request, start = subject.copy, subject.requests[0], subject.first_model
    if all(release.sample_rate == 1 for release in device.releases):
        holds_budget = keeps_budget(probe, request, start, device.privacy)
        yield accounting_check(device.releases, device.privacy, device.claims, holds_budget)
    if device.privacy.noise == "distributed":
        yield cohort_check(probe.device, probe.instruction(request, 0), start)


def _attack(device: _Device, plan: TrainingPlan, canaries: int, narrator: Narrator) -> Evidence:
    seed, done = device.experiment.seed, itertools.count(1)
    steps = sum(release.steps for release in device.releases)
    progress = narrator.progress("Training with canaries")
    included = np.random.default_rng(seed).random(canaries) < 0.5
    sums = train_with_canaries(
        device.first_model(),
        device.examples,
        plan,
        device.experiment.training,
        device.privacy,
        device.releases,
        groups=groups_of(device.shard.train) if device.privacy.unit == "group" else None,
        included=included,
        seed=seed,
        between_steps=lambda: progress(next(done), steps),
    )
    return weigh(
        sums, included, [each.as_claimed for each in device.releases], device.privacy.delta
    )


def _canary_check(proven: Evidence, claimed: float, others: Sequence[Check]) -> Check:
    """The bound may be wrong one time in twenty, so by itself it only casts doubt."""
    leaks = proven.epsilon > claimed
    is_confirmed = any(check.verdict == "failed" for check in others)
    doubt = "Only the canaries contradict the claim, which may be chance. Raise --canaries."
    return Check.of(
        "canaries",
        f"prove ε ≥ {math.floor(100 * proven.epsilon) / 100:.2f} ({CONFIDENCE:.0%} confidence; "
        f"they can prove up to {proven.most_provable:.1f})",
        {"The canaries leak more than the claimed ε allows.": leaks and is_confirmed},
        doubt if leaks else None,
    )
