"""Works out how a stored run is to go on, and only then writes that down."""

from collections import deque
from collections.abc import Callable, Sequence

from flowerbed.data.shards import Shard, read_shard, write_shard
from flowerbed.errors import InputError
from flowerbed.experiment.settings import StopSettings
from flowerbed.metrics import Metric
from flowerbed.own_code.snapshots import allow_kept
from flowerbed.values import Value
from flowerbed_server.api.outputs import write_experiment
from flowerbed_server.api.resuming import places, settings, spending
from flowerbed_server.api.stop_checks import check_target
from flowerbed_server.coordinator.model import stored_progress
from flowerbed_server.coordinator.roster import device_key
from flowerbed_server.coordinator.stopping import limit_reached
from flowerbed_server.events import Event, RunCreated, RunEnded, RunResumed
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.store import AMENDED, RunStore, writing
from flowerbed_server.runtimes.hosting import shards_folder
from flowerbed_server.strategies import strategy_of


class Resumption:
    """Making one checks the run and the overrides. Nothing in the run changes until `record`."""

    def __init__(self, store: RunStore, overrides: Sequence[str], narrator: Narrator) -> None:
        self._store, self._state = store, store.read_state()
        self._progress = stored_progress(store)
        history = store.read_events(peaks_only=True)
        stored = next(history)
        assert isinstance(stored, RunCreated)
        self._last: Event = (deque(history, maxlen=1) or [stored])[0]
        before = stored.experiment
        after = settings.with_overrides(before, overrides)
        check_target(after.stop, stored.metric, has_classes=bool(stored.classes))
        self._has_new_stop = after.stop != before.stop
        has_finished = isinstance(self._last, RunEnded) and self._last.status == "finished"
        self.stays_finished = has_finished and not self._has_new_stop
        if has_finished and self._has_new_stop:
            self._check_is_longer(after.stop, stored.metric)
        self._stored_shards: dict[str, Shard] = {}
        self.shards: dict[str, Shard] = {}
        if not self.stays_finished or after.task.data != before.task.data:
            allow_kept(store.folder)
            after = settings.with_noise_kept(after, stored, strategy_of(before, stored.devices))
            if (data := before.task.data) and data == after.task.data:
                moved = places.moved_with_run(data, store.folder, self._state)
                after = settings.with_data(after, moved)
            self._stored_shards = {
                device.name: read_shard(shards_folder(store.folder), device.shard)
                for device in stored.devices
                if device.shard
            }
            self.shards = places.find_shards(
                self._stored_shards,
                after.task,
                store.folder,
                narrator.progress("Checking the data"),
                moved=after.task.data != before.task.data,
            )
        self.changes = settings.changes_between(before, after)
        notes = [settings.describe(each, self._progress.version) for each in self.changes]
        warnings = (*stored.warnings, *notes)
        self.run = stored.model_copy(update={"experiment": after, "warnings": warnings})

    def record(self, workspace: Workspace | None, say: Callable[[str], None]) -> None:
        """The caller holds the boards, if the run is to train on a fleet."""
        folder, at = self._store.folder, self._progress.seconds or 0.0
        states = spending.device_states(self.run, self._state)
        events: list[Event] = [RunResumed(at=at, changes=self.changes)]
        state: dict[str, Value] = {AMENDED: self.run} if self.changes else {}
        if self.stays_finished:
            events.append(self._last)
        else:
            behind = spending.caught_up(self.run, states, folder, workspace)
            events += spending.spending_events(self.run, behind, at)
            state |= {device_key(name): each for name, each in behind.items()}
            state |= places.locations(folder, workspace)
            states |= behind
        with writing(folder):
            for name, shard in self.shards.items():
                if shard != self._stored_shards[name]:
                    write_shard(shard, shards_folder(folder))
            self._store.commit(events, state, {})
            if self.changes:
                write_experiment(self.run, folder)
        for change in self.changes:
            say(f"{change.key} is now {'not set' if change.after is None else change.after}.")
        if self._has_new_stop and (outlook := spending.budget_outlook(self.run, states)):
            say(outlook)

    def _check_is_longer(self, stop: StopSettings, metric: Metric) -> None:
        progress = self._progress
        if ending := limit_reached(stop, metric, progress, progress.seconds or 0.0):
            raise InputError(
                f"This run has finished, with {progress.version:,} rounds and {progress.updates:,} "
                f"updates, and would end again at once. {ending.reason} Raise that limit, or set "
                "it to null."
            )
