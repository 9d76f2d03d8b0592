"""What a schedule abandons, discards or retires is recorded with its true reason."""

import pytest

from flowerbed.errors import FlowerbedError
from flowerbed_server.runs.summarising import summarise
from tests.support.examples import write
from tests.support.toy import PRIVATE, Killed, ToyDevices, ToyRuntime, resume, start

PICKY = '''\
from flowerbed.extend import *

class Picky(OwnStrategy):
    """Applies a's first update and abandons c's. Then it discards b's, and retires everybody."""
    reasons: dict[str, str] = {}

    def apply(self, model, updates):
        return Aggregate(updates[0].arrays, (1,))

    def schedule(self, devices):
        return PickySchedule(self.reasons)

class PickySchedule:
    state = Value()
    def __init__(self, reasons):
        self.reasons = reasons
    def decide(self, view):
        if view.buffer and not view.version:
            return Decision(("c",), (), tuple(view.buffer), (), ("a",), **self.reasons)
        if view.buffer:
            return Decision(discard=view.buffer, retire=sorted(view.active), **self.reasons)
        idle = () if view.version else view.idle
        return Decision(assign=[Assignment(device, LocalWork()) for device in idle])
    def updates_per_device(self, **limits):
        return None
'''


@pytest.fixture
def picky(tmp_path):
    write(tmp_path / "picky.py", PICKY)
    strategy = {"name": "picky:Picky", "code": str(tmp_path)}
    return lambda **reasons: {"strategy": strategy | {"reasons": reasons}, "stop": {"rounds": 9}}


def test_a_schedule_that_gives_no_reason_is_not_said_to_have_spent_a_budget(tmp_path, picky):
    result = start(tmp_path / "run", ToyRuntime(ToyDevices()), **picky())
    summary = summarise(result.events)
    assert result.dropouts == [(name, "by_strategy") for name in "cabc"]
    assert summary.discarded_by_reason == {"by_strategy": 1}
    assert (summary.status, summary.rounds) == ("finished", 1)
    assert summary.reason == "The strategy retired a, b, c, and assigns no more work."


def test_a_schedule_may_give_its_reasons(tmp_path, picky):
    settings = picky(
        abandon_reason="deadline", discard_reason="too_stale", retire_reason="budget_spent"
    )
    result = start(tmp_path / "run", ToyRuntime(ToyDevices()), privacy=PRIVATE, **settings)
    assert result.dropouts == [("c", "deadline"), *((name, "budget_spent") for name in "abc")]
    assert summarise(result.events).discarded_by_reason == {"too_stale": 1}
    assert result.ending.reason == "Every device has spent its privacy budget."


def test_a_retired_device_stays_retired_after_a_resume(tmp_path, picky):
    def kill(runtime):
        raise Killed

    devices = ToyDevices()
    with pytest.raises(Killed):
        start(tmp_path / "run", ToyRuntime(devices, script=[(1.5, kill)]), **picky())
    assert resume(tmp_path / "run", ToyRuntime(devices)).dropouts.count(("a", "by_strategy")) == 1


def test_an_unknown_reason_is_refused(tmp_path, picky):
    with pytest.raises(FlowerbedError, match="retire_reason to by_strategy or budget_spent"):
        start(tmp_path / "run", ToyRuntime(ToyDevices()), **picky(retire_reason="crash"))
