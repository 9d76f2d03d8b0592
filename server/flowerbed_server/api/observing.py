"""Connects a run's store to all that follow the run: dashboards, its tracker and the caller."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from flowerbed_server.api.places import Place, Say
from flowerbed_server.coordinator.journal import Journal
from flowerbed_server.events import Observer, RunCreated
from flowerbed_server.fleet.budgets.ledger_backup import backup_keeper
from flowerbed_server.monitoring.tracking import tracking
from flowerbed_server.monitoring.watching import watch_run
from flowerbed_server.runs.store import RunStore


@contextmanager
def observed_journal(
    run: RunCreated,
    store: RunStore,
    place: Place,
    metrics_targets: dict[str, str],
    observers: Iterable[Observer],
    say: Say,
    metrics: bool,
) -> Iterator[Journal]:
    """Its observers have heard what the store holds already."""
    with watch_run(metrics_targets) as watch, tracking(run, store.folder, say) as track:
        if metrics and (url := watch.dashboard_url(run.run_id)):
            say(f"Dashboard: {url}")
        keepers = [backup_keeper(place.workspace, run)] if place.workspace else []
        journal = Journal(
            store, [*observers, track, *([watch.observe] if metrics else [])], keepers
        )
        journal.announce(store.read_events())
        yield journal
