"""Plans a run: checks it as a real one would be checked, and rehearses it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import Experiment
from flowerbed.privacy.releases import Budget
from flowerbed.protocol.compression import packed_form
from flowerbed_server.api.places import (
    Chooser,
    Fleet,
    Place,
    Say,
    find_place,
    say_nothing,
    with_virtual_time,
)
from flowerbed_server.api.plans import plan_warnings
from flowerbed_server.api.plans.cap_forecast import CapAccount, Ledgers, QueuedWork, check_of_run
from flowerbed_server.api.plans.memory import Fit, fit_on_board
from flowerbed_server.api.plans.rehearsal import Rehearsal, rehearse
from flowerbed_server.api.plans.values import CapCheck, DevicePlan, Plan
from flowerbed_server.api.preflight import NewRun, preflight
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.coordinator.recipes import compression_for
from flowerbed_server.events import Participant, RunCreated
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.narration import Narrator
from flowerbed_server.runtimes.sim.stand_ins import StandIn
from flowerbed_server.strategies import strategy_of
from flowerbed_server.wording import cap_share_text, some_of

MOST_UPDATES = 50_000  # beyond which a plan is no longer quick
OPEN_ENDED_UPDATES = 100  # for each device, where only a score ends the run
ASSUMED_RECORDS = 784


def plan_experiment(
    experiment: Experiment,
    *,
    on: str = "sim",
    inventory: Path | None = None,
    records: int | None = None,
    say: Say = say_nothing,
) -> Plan:
    """Predict a run on the experiment's profiles ("sim") or the inventory's boards ("fleet").

    `records` is each device's number of training records, where the boards hold their own.
    """
    return Planner(find_place(on, inventory), records, say).plan(experiment)


def foretell_caps(experiment: Experiment, inventory: Path | None, say: Say) -> None:
    """Say what a run on the fleet would take from lifetime caps, which nothing gives back."""
    planner = Planner(Fleet(inventory), say=say)
    try:
        check = planner.check_caps(experiment)
    except FlowerbedError as error:  # which stops no run, since the boards enforce their caps
        check = CapCheck(warnings=(f"It is not known what this run takes from the caps. {error}",))
    if most := max(check.boards, key=lambda each: each.needed_share, default=None):
        say(
            f"This run needs about {cap_share_text(most.needed_share)} of the lifetime cap of "
            f"{most.board}, which has {cap_share_text(most.left_share, left=True)} left. "
            "What it spends is spent for good; Ctrl-C stops it."
        )
    for warning in check.warnings:
        say(f"Warning: {warning}")


class Planner(Chooser):
    """Chooses a real place's devices, and puts them in virtual time."""

    name = "sim"

    def __init__(
        self,
        place: Place,
        records: int | None = None,
        say: Say = say_nothing,
        ahead: Sequence[QueuedWork] = (),
    ) -> None:
        if place.traits.emulated:
            raise InputError(
                "No profile describes the speed of local agents. Fit profiles from "
                "a short local run with `flowerbed twin`, and plan with those on sim."
            )
        if records is not None and not 0 < records <= 10**9:
            raise InputError(f"--records cannot be {records}. Give a device's training records.")
        self._place, self._records = place, records
        boards = place.boards(None) if isinstance(place, Fleet) else ()
        self._ledgers = Ledgers(place.workspace, boards, ahead) if place.workspace else None
        self._uncapped: dict[str, Plan] = {}
        self.has_caps = any(board.cap for board in boards)
        self.narrator = Narrator(say)
        self.preflight_cache = PreflightCache(for_plan=True)

    @property
    def workspace(self) -> Workspace | None:
        return self._place.workspace

    @property
    def caps(self) -> Mapping[str, Budget]:
        return self._place.caps

    def choose(self, experiment: Experiment) -> list[Participant]:
        if experiment.task.data is None and not self._place.traits.boards:
            task = experiment.task.model_copy(update={"data": Path()})  # a plan needs none
            experiment = experiment.model_copy(update={"task": task})
        return with_virtual_time(experiment, self._place.choose(experiment))

    def accounts(self, experiment: Experiment) -> dict[str, CapAccount]:
        """Return the lifetime caps that would count the experiment, by board."""
        if not (self._ledgers and self.has_caps):
            return {}
        boards = [device.name for device in self._place.choose(experiment)]
        return self._ledgers.accounts(boards, sent_data=experiment.task.data is not None)

    def check_caps(self, experiment: Experiment) -> CapCheck:
        """With no cap, nothing is rehearsed."""
        return self.plan(experiment).caps if self.accounts(experiment) else CapCheck()

    def plan(self, experiment: Experiment) -> Plan:
        """Start from what boards have spent, and stop each where its lifetime cap would."""
        accounts = self.accounts(experiment)
        plan, stopped = self._rehearsed(experiment, accounts)
        asked = self.uncapped_plan(experiment) if stopped else plan
        caps = check_of_run(accounts, asked, plan, stopped)
        warnings = tuple(dict.fromkeys([*caps.warnings, *plan.warnings]))
        return plan.model_copy(update={"caps": caps, "warnings": warnings})

    def uncapped_plan(self, experiment: Experiment) -> Plan:
        if (key := experiment.model_dump_json()) not in self._uncapped:
            self._uncapped[key], _ = self._rehearsed(experiment, {})
        return self._uncapped[key]

    def _rehearsed(
        self, experiment: Experiment, accounts: Mapping[str, CapAccount]
    ) -> tuple[Plan, set[str]]:
        """Return the plan, and the boards that a cap has stopped."""
        if self._records and experiment.task.data:
            raise InputError(
                "--records is for boards' own data. Remove it, or --set task.data=null."
            )
        new = preflight(experiment, self, self.narrator, False, self.preflight_cache)
        run = new.created
        records = {device.name: self._records_of(device, new) for device in run.devices}
        strategy = strategy_of(run.experiment, run.devices)
        parts, method = strategy.parts, strategy.method is not None
        fits = {
            d.name: fit_on_board(run.experiment, parts.get(d.name), _memory(d), method=method)
            for d in run.devices
        }
        stand_ins = {
            d.name: StandIn(
                records[d.name] or ASSUMED_RECORDS,
                fits[d.name].engine or "none",
                _upload_factor(new, d),
                cap_admits=accounts[d.name].admits if d.name in accounts else None,
            )
            for d in run.devices
        }
        rehearsal = rehearse(run, stand_ins, new.arrays, _horizon(run))
        plan = _plan(run, rehearsal, records, fits)
        warnings = (
            *run.warnings,
            *plan_warnings.about_assumed_records(plan.devices),
            *_about_fits(fits),
            *plan_warnings.about_memory(plan),
            *plan_warnings.about_the_ending(run, rehearsal),
            *plan_warnings.about_the_devices(run, rehearsal),
            *plan_warnings.about_privacy(plan),
            *plan_warnings.about_twins(run, plan),
        )
        stopped = {d.name for d in rehearsal.summary.devices if d.absence == "cap_reached"}
        return plan.model_copy(update={"warnings": warnings}), stopped

    def _records_of(self, device: Participant, new: NewRun) -> int | None:
        if shard := new.shards.get(device.name):
            return len(shard.train)
        task = new.created.experiment.task.name
        latest = self._ledgers.own_records(device.name, task) if self._ledgers else None
        fitted = device.simulated.train_records if device.simulated else None
        return self._records or latest or fitted


def _upload_factor(new: NewRun, device: Participant) -> float:
    if new.created.experiment.strategy.secure_aggregation:
        return 2.0  # 8 bytes a value
    if (compression := compression_for(new.created.experiment, device)) is None:
        return 1.0
    packed = packed_form(new.arrays, compression)
    return sum(a.nbytes for a in packed.values()) / sum(a.nbytes for a in new.arrays.values())


def _memory(device: Participant) -> int | None:
    return device.simulated.memory_bytes if device.simulated else None


def _horizon(run: RunCreated) -> int:
    stop, privacy = run.experiment.stop, run.experiment.privacy
    if stop.only_by_score and not (privacy and privacy.budget):
        return min(MOST_UPDATES, OPEN_ENDED_UPDATES * len(run.devices))
    return MOST_UPDATES


def _about_fits(fits: Mapping[str, Fit]) -> Iterator[str]:
    for problem in dict.fromkeys(fit.problem for fit in fits.values() if fit.problem):
        names = [name for name, fit in fits.items() if fit.problem == problem]
        yield f"{some_of(names)} cannot train it. {problem}"


def _plan(
    run: RunCreated,
    rehearsal: Rehearsal,
    records: Mapping[str, int | None],
    fits: Mapping[str, Fit],
) -> Plan:
    summary, privacy = rehearsal.summary, run.experiment.privacy
    participants = {device.name: device for device in run.devices}
    devices = (
        DevicePlan(
            name=device.name,
            profile=device.profile,
            train_records=records[device.name] or ASSUMED_RECORDS,
            records_assumed=records[device.name] is None,
            engine=fits[device.name].engine,
            updates=device.updates,
            participation=device.participation,
            mean_staleness=device.mean_staleness,
            train_seconds=device.means.train_seconds,
            dropouts=device.dropouts,
            bytes_down=rehearsal.bytes_down.get(device.name, 0),
            bytes_up=rehearsal.bytes_up.get(device.name, 0),
            memory_bytes=fits[device.name].memory_bytes,
            board_memory_bytes=_memory(participants[device.name]),
            noise_multiplier=device.privacy.noise_multiplier if device.privacy else None,
            steps=device.privacy.steps if device.privacy else None,
            epsilon=device.privacy.epsilon if device.privacy else None,
            releases=device.privacy.events if device.privacy else (),
        )
        for device in summary.devices
    )
    return Plan(
        name=summary.name,
        seed=summary.seed,
        complete=rehearsal.complete,
        reason=summary.reason if rehearsal.complete else "The plan stops here; the run goes on.",
        seconds=summary.seconds,
        rounds=summary.rounds,
        updates=summary.updates,
        delta=privacy.delta if privacy else None,
        accountant=privacy.accountant if privacy else None,
        filter=bool(privacy and privacy.filter),
        privacy=summary.privacy,
        evaluation_split=summary.evaluation_split,
        devices=tuple(devices),
    )
