"""When a run ends, and the reason that the user is given."""

from dataclasses import dataclass

from flowerbed.experiment.settings import StopSettings
from flowerbed.metrics import ACCURACY, Metric
from flowerbed_server.coordinator.roster import Roster
from flowerbed_server.coordinator.state import RunProgress
from flowerbed_server.events import Status
from flowerbed_server.wording import some_of


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: str


MAX_ROLLBACKS = 10  # in a row
_MAX_NAMES = 12
INTERRUPTED = Ending("stopped", "Interrupted.")


def score_reached(stop: StopSettings, metric: Metric, progress: RunProgress) -> Ending | None:
    if ACCURACY.reaches(progress.accuracy, stop.accuracy):
        return Ending("finished", f"Reached stop.accuracy ({stop.accuracy:g}).")
    if metric.reaches(progress.score, stop.target):
        return Ending("finished", f"Reached stop.target ({metric.noun} {stop.target:g}).")
    return None


def limit_reached(
    stop: StopSettings, metric: Metric, progress: RunProgress, now: float
) -> Ending | None:
    if stop.rounds and progress.version >= stop.rounds:
        return Ending("finished", f"Reached stop.rounds ({stop.rounds}).")
    if stop.updates and progress.updates >= stop.updates:
        return Ending("finished", f"Reached stop.updates ({stop.updates}).")
    if ending := score_reached(stop, metric, progress):
        return ending
    if stop.time and now >= stop.time:
        return Ending("finished", f"Reached stop.time ({stop.time:g} s).")
    if progress.rollbacks >= MAX_ROLLBACKS:
        return Ending(
            "failed",
            f"{MAX_ROLLBACKS} rounds in a row were not finite, and were rolled back. Lower the "
            "learning rates in a new run.",
        )
    return None


def too_few_to_begin(roster: Roster, needed: int, waited_seconds: float) -> Ending:
    reason = f"Only {len(roster.ready)} of the {needed} devices needed are ready."
    reason += _exclusions(roster)
    if missing := some_of(sorted(roster.active - roster.ready), _MAX_NAMES):
        reason += (
            f" Missing after {waited_seconds:.0f} s: {missing}. Check them (on a fleet, "
            "with `flowerbed fleet status`), raise timeouts.join, or set min_devices."
        )
    return Ending("failed", reason)


def nobody_came_back(roster: Roster, waited_seconds: float) -> Ending:
    missing = some_of(sorted(roster.active - roster.ready), _MAX_NAMES)
    return Ending("stopped", f"Waited {waited_seconds:g} s (timeouts.empty) for {missing}.")


def nobody_left(roster: Roster, progress: RunProgress) -> Ending:
    if exclusions := _exclusions(roster):
        return Ending("failed", f"Too few devices can go on.{exclusions}")
    devices = roster.devices.values()
    if any(device.state.left for device in devices):
        return Ending("finished", "Injected outages and spent budgets leave too few devices.")
    # An update that measured the scaling is counted in `progress`, and trained nothing.
    has_trained = progress.updates and any(device.state.has_trained for device in devices)
    status: Status = "finished" if has_trained else "failed"
    if retired := [device.name for device in devices if device.state.retired]:
        names = some_of(sorted(retired), _MAX_NAMES)
        return Ending(status, f"The strategy retired {names}, and assigns no more work.")
    if not any(device.state.spent for device in devices):
        return Ending(status, "The strategy assigns no more work.")
    if not has_trained:
        return Ending(
            "failed",
            "The privacy budget or the boards' lifetime cap does not allow one round. Raise "
            "privacy.noise_multiplier or privacy.budget, or take fewer local steps.",
        )
    if roster.active:
        return Ending("finished", "Too few devices have privacy budget left for a quorum.")
    return Ending("finished", "Every device has spent its privacy budget.")


def _exclusions(roster: Roster) -> str:
    names: dict[str, list[str]] = {}
    for device in roster.devices.values():
        if device.excluded_for is not None:
            names.setdefault(device.excluded_for.rstrip("."), []).append(device.name)
    first = list(names.items())[:3]
    return "".join(f" {some_of(sorted(who), _MAX_NAMES)}: {cause}." for cause, who in first)
