import math
from pathlib import Path

import pytest

from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.protocol.measures import DeviceInfo, Reason, Resources, Transfer
from flowerbed.strategy import Finding
from flowerbed_server import events
from flowerbed_server.monitoring.device_metrics import OTHERS
from flowerbed_server.monitoring.run_metrics import RunMetrics
from tests.support import histories as made
from tests.support.metrics import Metrics, assert_promtool_accepts
from tests.support.monitored_events import ENDED, closed, created, scored, spent, update
from tests.support.needs import need_programs
from tests.support.studies import continued

BEGAN = events.TrainingBegan(at=0)
PRIVATE = {"noise_multiplier": 1, "budget": 8, "accountant": "moments"}


def after(first, *rest):
    metrics = RunMetrics(first)
    for event in rest:
        metrics.observe(event)
    return Metrics(metrics.render())


def joined(device):
    return events.DeviceJoined(at=0, device=device, info=DeviceInfo())


def dropped(device, reason):
    return events.DeviceDropped(at=1, device=device, reason=reason)


def sampled(device, used):
    resources = Resources(memory_used_bytes=used, memory_total_bytes=100)
    return events.ResourcesSampled(at=1, device=device, resources=resources)


def test_every_measurement_of_an_update_is_served():
    metrics = after(
        created(),
        update("fast", throttled=True),
        closed(1, "fast", staleness=3, weight=0.1),
        update("fast", throttled=False),
    )
    seconds = {"train": 7, "wait": 2, "exchange": 7.5, "transfer": 0.5, "round_trip": 0.02}
    for part, value in seconds.items():
        assert metrics("device_last_seconds", part=part) == value
        assert metrics(f"device_{part}_seconds_sum") == 2 * value
    buckets = [metrics("device_round_trip_seconds_bucket", le=le) for le in ("0.01", "0.025")]
    assert buckets == [0, 2]
    assert [metrics("device_bytes_total", direction=way) for way in ("down", "up")] == [200, 400]
    assert [metrics("device_cpu_seconds_total", mode=m) for m in ("user", "system")] == [10, 2]
    assert metrics("device_last_peak_resident_bytes") == 400
    assert (metrics("device_last_staleness"), metrics("device_last_applied_weight")) == (3, 0.1)
    assert metrics("device_throttled_updates_total") == metrics("run_buffered_updates") == 1
    assert (metrics("run_rounds_total"), metrics("run_updates_total")) == (1, 2)
    assert metrics("run_participation_fairness_ratio") == 0.5  # one of two devices has them all


def test_what_was_not_measured_gives_no_series():
    metrics = after(created(), update("fast", transfer=Transfer()))
    for word in ("transfer", "round_trip", "bytes_total", "throttled", "epsilon", "loss", "accur"):
        assert not [sample for sample in metrics.samples if word in sample.name]


def test_a_lost_link_takes_a_device_offline_and_a_crash_does_not():
    history = [joined("slow"), joined("fast")]
    history += [dropped("slow", Reason.LINK_LOST), dropped("fast", Reason.CRASH)]
    metrics = after(created(), *history)
    assert [metrics("device_online", device=name) for name in ("slow", "fast")] == [0, 1]
    assert metrics("device_dropouts_total", device="slow", reason="link_lost") == 1
    assert metrics("device_dropouts_total", device="slow", reason="crash") == 0
    assert after(created(), *history, joined("slow"))("run_devices_online") == 2


def test_a_resumed_run_keeps_its_totals_and_starts_with_nobody_online():
    history = [joined("fast"), BEGAN, update("fast"), ENDED, events.RunResumed(at=99)]
    metrics = after(created(), *history)
    assert metrics("run_state", state="training") == metrics("run_updates_total") == 1
    assert metrics("run_devices_online") == metrics("device_online", device="fast") == 0
    assert after(created(), *history[:-1])("run_quiet_seconds") is None  # so it is never "stalled"


def test_a_device_that_never_joined_has_no_score():
    opening = [each for each in made.opening() if getattr(each, "device", None) != "slow"]
    metrics = after(*opening, scored(1, 1, slow=(5, 5), fast=(9, 1)))
    for name, fast in (("accuracy_ratio", 0.9), ("score", 0.9), ("loss", 2)):
        assert [metrics(f"device_{name}", device=d) for d in ("slow", "fast")] == [None, fast]
    assert metrics("run_accuracy_ratio") == 0.7


def test_accuracy_is_weighted_by_records_and_a_late_score_does_not_replace_a_newer():
    metrics = after(
        *made.opening(), scored(2, 20, slow=(10, 0), fast=(14, 16)), scored(1, 8, slow=(5, 5))
    )
    assert (metrics("run_accuracy_ratio", scored="all"), metrics("run_loss")) == (0.6, 2)
    assert metrics("device_accuracy_ratio", device="slow") == 1
    times = [metrics("run_time_to_accuracy_seconds", percent=p) for p in ("50", "60", "65")]
    assert times == [8, 20, None]


def test_a_score_on_part_of_the_test_data_is_marked_and_reaches_no_target():
    metrics = after(created(), scored(1, 8, complete=False, fast=(9, 1)))
    assert metrics("run_accuracy_ratio", scored="part") == 0.9
    assert metrics("run_time_to_accuracy_seconds") is None


def test_a_loss_that_was_not_finite_is_not_passed_off_as_a_number():
    event = scored(1, 8, fast=(9, 1))
    event.scores["fast"] = event.scores["fast"].model_copy(update={"loss_sum": None})
    assert math.isnan(after(created(), event)("run_loss"))


@pytest.mark.parametrize(("reproducible", "guarantee"), [(False, "holds"), (True, "none")])
def test_every_epsilon_carries_its_terms(reproducible, guarantee):
    first = created(privacy=PRIVATE | {"reproducible_noise": reproducible}, emulated=True)
    metrics = after(first, spent("fast", 3), spent("slow", 1), spent("fast", 2))
    terms = {"delta": "1e-05", "accountant": "moments", "guarantee": guarantee}
    terms |= {"unit": "record", "noise": "local", "conditions": "none"}
    assert metrics("device_epsilon", device="fast", **terms) == 2
    assert metrics("run_highest_epsilon", **terms) == 2
    assert metrics("run_epsilon_budget", **terms) == 8
    caveats = "[emulated, no privacy guarantee]" if reproducible else "[emulated]"
    assert metrics("run_info", caveats=caveats) == 1


def test_conditions_label_every_epsilon_and_the_split_every_score():
    condition = EpsilonCondition(kind="classes", description="", setting="", remedy="")
    changes = {"conditions": (condition,), "evaluation_split": "validation"}
    score = made.evaluated(1, 1, fast=(3, 1))
    first = created(privacy=PRIVATE).model_copy(update=changes)
    metrics = after(first, *made.opening()[1:], spent("fast", 3), score)
    for name in ("device_epsilon", "run_highest_epsilon"):
        assert metrics(name, conditions="classes") == 3
    for name in ("device_accuracy_ratio", "run_accuracy_ratio"):
        assert metrics(name, split="validation") == 0.75
    assert metrics("run_info", caveats="[ε conditional on classes, scored on validation]") == 1


def test_a_continued_run_says_what_its_earlier_training_cost():
    metrics = after(created(privacy=PRIVATE).model_copy(update=continued(a=1, b=2)))
    said = "[continued, ε conditional on start_from, on top of an earlier ε of 3.00]"
    assert metrics("run_info", caveats=said) == 1


def test_an_experiment_s_name_stays_text():
    name = 'a"} 1\nflowerbed_forged{\\ é'
    assert after(created(name=name))("run_info", experiment=name) == 1


def test_the_number_of_series_stops_growing_with_devices_and_no_count_is_lost():
    def served(count):
        names = [f"d{number}" for number in range(count)]
        history = [e for name in names for e in (update(name), closed(1, name), spent(name, 1))]
        return after(created(names, privacy=PRIVATE), *history, spent(names[-1], 5))

    many = served(1000)
    assert len(many.samples) == len(served(101).samples)
    assert many("device_updates_total", device=OTHERS) == 900
    assert many("run_highest_epsilon") == 5


def test_promtool_accepts_every_metric_and_the_docs_list_it():
    need_programs("promtool")
    prepared = events.DevicePrepared(
        at=0, device="fast", train_records=8, test_records=2, engine="plain", noise_multiplier=1
    )
    history = [prepared, BEGAN, update("fast", throttled=True, loss=1), closed(1, "fast")]
    history += [
        spent("fast", 1),
        scored(1, 8, fast=(9, 1)),
        sampled("fast", 20),
        sampled("fast", 40),
    ]
    metrics = after(created(privacy=PRIVATE), *history)
    assert metrics("device_memory_used_ratio_sum") == pytest.approx(0.6)
    assert_promtool_accepts(metrics)
    docs = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text()
    lines = metrics.text.decode().splitlines()
    names = [line.split()[2].removeprefix("flowerbed_") for line in lines if line[:6] == "# TYPE"]
    assert not [name for name in names if f"`{name}`" not in docs]


def test_noise_budgets_and_findings_follow_an_adaptive_run():
    def found(*values):
        findings = [Finding(name="n", subject=str(n), value=v) for n, v in enumerate(values)]
        return events.FindingsMade(at=1, version=1, findings=findings)

    order = {"at": 1, "device": "fast", "instruction_id": "i", "version": 0}
    metrics = after(
        created(privacy=PRIVATE | {"budgets": {"fast": 12}}),
        events.TrainingAssigned(**order, noise_multiplier=1.7),
        events.TrainingAssigned(**order),
        found(*[1] * 600),
        found(5),
    )
    assert metrics("device_noise_multiplier", device="fast") == 1.7
    assert metrics("run_epsilon_budget") == 12
    assert [metrics("device_epsilon_budget", device=name) for name in ("slow", "fast")] == [8, 12]
    assert (metrics("finding", subject="0"), len(metrics.matching("finding"))) == (5, 500)


def test_the_buffer_holds_what_was_neither_applied_nor_discarded():
    stale = events.UpdatesDiscarded(
        at=1, reason="too_stale", instruction_ids=("i",), devices=("slow",)
    )
    history = [update("slow"), update("fast"), update("fast"), stale, closed(1, "fast")]
    assert after(created(), *history)("run_buffered_updates") == 1
    assert after(created(), *history[:-1])("run_buffered_updates") == 2


def test_a_filter_and_exposed_records_are_among_the_caveats():
    filtered = created(privacy=PRIVATE | {"filter": True})
    assert after(filtered)("run_info", caveats="[ε by filter: quote the budget]") == 1
    exposed = created().model_copy(update={"exposes_records": True})
    assert after(exposed)("run_info", caveats="[not private, exposes records]") == 1
