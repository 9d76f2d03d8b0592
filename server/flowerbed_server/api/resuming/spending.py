"""What a resumed run's devices have spent, and how far their budgets still reach."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from flowerbed.experiment.budgets import within_budget
from flowerbed.experiment.settings import PrivacySettings
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.ledger_log import LedgerDamagedError
from flowerbed.privacy.releases import Release, most_of_each
from flowerbed.protocol.instructions import LocalWork
from flowerbed_server.coordinator.accounts import reported_epsilon
from flowerbed_server.coordinator.roster import device_key
from flowerbed_server.coordinator.state import DeviceState
from flowerbed_server.events import PrivacySpent, RunCreated
from flowerbed_server.fleet.budgets.ledger_backup import Spent, read_backup
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.runtimes.hosting import laptop_device
from flowerbed_server.strategies import strategy_of

_MOST_UPDATES = 2**20
_SKIPPED_IDS_A_STEP = 1000


def device_states(run: RunCreated, state: Mapping[str, str]) -> dict[str, DeviceState]:
    return {
        device.name: DeviceState.model_validate_json(state.get(device_key(device.name), "{}"))
        for device in run.devices
    }


def caught_up(
    run: RunCreated, states: Mapping[str, DeviceState], folder: Path, workspace: Workspace | None
) -> dict[str, DeviceState]:
    """Return new states for the devices whose ledgers hold more than the run has recorded.

    That happens when an older copy of a run is resumed. A device's reply would correct its ε too,
    but the device may never reply.
    """
    if run.experiment.privacy is None:
        return {}
    changed = {}
    for name, state in states.items():
        spent = _spent(run.run_id, name, folder, workspace)
        if not _excess(spent.at_most, state.releases):
            continue
        # The device may have saved replies under ids that this copy has yet to use.
        steps = sum(release.steps for release in spent.at_most)
        sequence = state.next_sequence + _SKIPPED_IDS_A_STEP * steps
        reported = most_of_each(state.account.reported, spent.at_least)
        account = state.account.model_copy(update={"reported": reported})
        known = state.model_copy(update={"account": account}).releases
        for release in _excess(spent.at_most, known):
            account = account.with_doubt(release, settled_by=sequence)
        ordered = most_of_each(state.ordered, spent.at_most)
        changes = {"account": account, "ordered": ordered, "next_sequence": sequence}
        changed[name] = state.model_copy(update=changes)
    return changed


def spending_events(
    run: RunCreated, states: Mapping[str, DeviceState], at: float
) -> list[PrivacySpent]:
    return [
        PrivacySpent(
            at=at,
            device=device.name,
            releases=state.releases,
            epsilon=reported_epsilon(state.releases, privacy),
            confirmed=state.is_confirmed,
        )
        for device in run.devices
        if (state := states.get(device.name)) and (privacy := device.privacy(run.experiment))
    ]


def budget_outlook(run: RunCreated, states: Mapping[str, DeviceState]) -> str | None:
    """Say what a change of `stop` means for privacy."""
    experiment = run.experiment
    if experiment.privacy is None:
        return None
    if experiment.privacy.budget is None:
        return "σ stays as it is. The run has no privacy budget, so ε grows with each update."
    left, work = [], LocalWork(passes=strategy_of(experiment, run.devices).passes)
    for device in run.devices:
        state, privacy = states[device.name], device.privacy(experiment)
        if privacy and state.noise_multiplier and state.train_records:
            update = work.release(experiment.training, state.train_records, state.noise_multiplier)
            update = privacy.charged(update)
            left.append(0 if state.spent else _updates_left(state.account.certain, update, privacy))
    kept = "σ and the privacy budgets stay as they are."
    if not left:
        return kept
    if not any(left):
        return (
            f"{kept} No device's budget allows another update, so the budget ends the run here. "
            "To train for longer, start a new run."
        )
    span = f"{min(left):,}" if min(left) == max(left) else f"{min(left):,} to {max(left):,}"
    return (
        f"{kept} Updates that a device's budget still allows: {span}. The budget ends the run "
        "then, if stop has not been reached."
    )


def _spent(run_id: str, device: str, folder: Path, workspace: Workspace | None) -> Spent:
    if workspace:
        return read_backup(workspace, device).runs.get(run_id, Spent())
    with suppress(LedgerDamagedError):  # the device itself then refuses to train
        held = Ledger(laptop_device(folder, device).ledger_dir).releases(run_id)
        return Spent(at_least=held, at_most=held)
    return Spent()


def _excess(held: Sequence[Release], recorded: Sequence[Release]) -> list[Release]:
    steps = {release.kind: release.steps for release in recorded}
    return [
        release.model_copy(update={"steps": more})
        for release in held
        if (more := release.steps - steps.get(release.kind, 0)) > 0
    ]


def _updates_left(spent: Sequence[Release], update: Release, privacy: PrivacySettings) -> int:
    def is_too_many(updates: int) -> bool:
        more = update.model_copy(update={"steps": updates * update.steps})
        return not within_budget([*spent, more], privacy)

    return bisect_left(range(1, _MOST_UPDATES), True, key=is_too_many)
