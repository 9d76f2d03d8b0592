import pickle

import pytest

from flowerbed.errors import InputError
from flowerbed.privacy.releases import Release
from flowerbed.protocol.measures import Reason, Resources
from flowerbed_server.events import Participant, ResourcesSampled, RunResumed
from flowerbed_server.runs.labels import highest_epsilon, labels, unconfirmed_note
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runs.tally import Tally
from flowerbed_server.wording import epsilon_text
from tests.support import histories as made


def test_figures_follow_from_the_events():
    summary = summarise(
        [
            *made.opening(),
            made.received(2, "fast", 2, round_trip=0.02, peak_rss_bytes=300, throttled=True),
            made.closed(2, 1, fast=0),
            made.received(6, "fast", 4, peak_rss_bytes=200, throttled=False),
            made.received(7, "slow", 7),
            made.closed(7, 2, fast=1, slow=3),
            ResourcesSampled(at=7, device="fast", resources=Resources(agent_rss_bytes=350)),
            made.dropped(8, "slow"),
            made.dropped(8, "slow", Reason.CRASH),
            made.received(9, "fast", 3),
            made.evaluated(7, 2, fast=(9, 1), slow=(15, 15)),
            made.ended(10),
        ]
    )
    slow, fast = summary.devices
    assert (summary.status, summary.seconds) == ("finished", 10)
    assert (summary.rounds, summary.updates) == (2, 3)
    assert (summary.accuracy, fast.accuracy, slow.accuracy) == (24 / 40, 0.9, 0.5)
    assert summary.loss == pytest.approx(16 / 40)
    assert (fast.updates, fast.updates_received, fast.participation) == (2, 3, 2 / 3)
    assert (fast.mean_staleness, slow.mean_staleness, slow.mean_weight) == (0.5, 3, 0.1)
    assert (fast.means.train_seconds, fast.means.round_trip_seconds) == (3, 0.02)
    assert (fast.peak_rss_bytes, fast.throttled_updates) == (350, 1)
    assert (slow.peak_rss_bytes, slow.throttled_updates, slow.means.bytes_up) == (None,) * 3
    assert (slow.dropouts, slow.dropouts_by_reason) == (2, {"link_lost": 1, "crash": 1})
    assert Summary.model_validate_json(summary.model_dump_json()) == summary


@pytest.mark.parametrize(
    ("scores", "overall", "of_fast"),
    [
        ([], None, None),
        ([made.evaluated(1, 1, fast=(1, 1), slow=(1, 1))], None, None),
        ([made.evaluated(2, 2, fast=(1, 3), complete=False)], None, 0.25),
        ([made.evaluated(2, 2, fast=(1, 3)), made.evaluated(1, 1, fast=(4, 0))], 0.25, 0.25),
        ([made.evaluated(2, 2, fast=(0, 0))], None, None),
    ],
)
def test_accuracy_is_only_ever_a_complete_score_of_the_final_model(scores, overall, of_fast):
    rounds = [made.closed(1, 1, fast=0), made.closed(2, 2, fast=0)]
    summary = summarise([*made.opening(), *rounds, *scores, made.ended(3)])
    assert (summary.accuracy, summary.devices[1].accuracy) == (overall, of_fast)


def test_epsilon_is_the_last_total_even_where_that_is_lower():
    doubt, settled = made.spent(2, "fast", 12, confirmed=False), made.spent(3, "fast", 6)
    doubtful = summarise([*made.opening(), doubt, made.ended(2)])
    assert highest_epsilon(doubtful) == f"{epsilon_text(doubt.epsilon)}*"
    assert "upper bound" in unconfirmed_note(doubtful)
    summary = summarise([*made.opening(), doubt, settled, made.ended(3)])
    idle, fast = (device.privacy for device in summary.devices)
    assert (fast.epsilon, fast.steps, fast.confirmed) == (settled.epsilon, 6, True)
    assert (fast.delta, fast.accountant, fast.sample_rate) == (1e-5, "rdp", 0.16)
    assert (idle.epsilon, idle.steps, idle.confirmed, idle.events) == (0, 0, True, ())
    assert unconfirmed_note(summary) is None


def test_a_sigma_that_varied_is_null():
    releases = tuple(Release(sample_rate=0.1, noise_multiplier=s, steps=2) for s in (1, 2))
    total = made.spent(1, "slow", 4).model_copy(update={"releases": releases})
    privacy = summarise([*made.opening(), total]).devices[0].privacy
    assert (privacy.noise_multiplier, privacy.sample_rate, privacy.steps) == (None, 0.1, 4)


def test_a_run_with_no_recorded_end_is_stopped():
    summary = summarise([*made.opening(), made.ended(1, "failed"), RunResumed(at=1)])
    assert (summary.status, summary.ended, summary.resumes) == ("stopped", False, 1)
    assert "killed" in summary.reason


def test_reproducible_noise_voids_the_guarantee_everywhere():
    settings = {"privacy": {"noise_multiplier": 1, "reproducible_noise": True}}
    summary = summarise(made.opening(settings=settings, runtime="sim", synthetic_data=True))
    assert not any(each.privacy.guaranteed for each in (summary, *summary.devices))
    words = [label.word for label in labels(summary)]
    assert words == ["simulated", "synthetic data", "no privacy guarantee"]


@pytest.mark.parametrize(("slowdown", "words"), [(2, []), (1.1, ["overloaded"])])
def test_an_emulated_board_that_ran_slower_than_meant_is_pointed_out(slowdown, words):
    board = Participant(name="pi", profile="pi3b", slowdown=slowdown)
    created = made.created(emulated=True).model_copy(update={"devices": (board,)})
    summary = summarise([created, made.received(20, "pi", 20)])  # with 10 s of CPU time
    assert [label.word for label in labels(summary)] == ["emulated", *words]


def test_a_board_that_never_joined_has_no_accuracy_and_one_dropout():
    joined = [each for each in made.opening() if getattr(each, "device", None) != "slow"]
    summary = summarise([*joined, made.evaluated(0, 0, fast=(9, 1), slow=(5, 5)), made.ended(1)])
    slow, fast = summary.devices
    assert (slow.accuracy, slow.absence) == (None, "never_joined")
    assert (slow.dropouts, slow.dropouts_by_reason) == (1, {"never_joined": 1})
    assert (fast.accuracy, fast.absence, fast.dropouts) == (0.9, None, 0)
    assert (summary.accuracy, summary.spreads.accuracy.lowest) == (0.7, 0.9)


def test_a_plain_run_has_no_epsilon_at_all():
    summary = summarise(made.opening(settings={"privacy": None}))
    assert [each.privacy for each in (summary, *summary.devices)] == [None] * 3


def test_no_events_is_an_error():
    with pytest.raises(InputError, match="before it recorded anything"):
        summarise([])


def test_the_tally_does_not_grow_with_the_events():
    def weight(updates):
        stream = made.long_run(updates=updates)
        tally = Tally.from_first(stream)
        for event in stream:
            tally.add(event)
        return len(pickle.dumps(tally))

    assert weight(6000) < 1.05 * weight(3000)


@pytest.mark.parametrize(
    ("value", "text"), [(2.001, "2.01"), (1.1, "1.10"), (0, "0.00"), (0.00001, "0.0001")]
)
def test_epsilon_is_never_rounded_down(value, text):
    assert epsilon_text(value) == text


def test_a_board_whose_records_change_or_are_left_out_is_warned_of():
    opening = made.opening()
    assert summarise(opening).warnings == ()
    again = opening[3].model_copy(update={"train_records": 900, "has_file_problems": True})
    changed, left_out = summarise([*opening, RunResumed(at=1), again]).warnings
    assert "slow (from 800 to 900)" in changed and "recordings on slow were left out" in left_out
