import dp_accounting
import pytest

from flowerbed.privacy.accounting import ORDERS
from flowerbed_server.analysis.study import read_study
from flowerbed_server.events import Participant
from tests.support import histories as made
from tests.support.studies import changed, continued, study_of, sweep, table


def run(seed, slow, fast, *, shards="ab", privacy=(), status="finished", **fields):
    """Each device takes so many steps, at a rate of 0.16 and σ = 1."""
    privacy = None if privacy is None else {"noise_multiplier": 1, **dict(privacy)}
    task = {"name": "audio", "data": fields.pop("data", "/clips") if shards else None}
    fields = {"data_fingerprint": "abc" if shards else None, **fields}
    history = made.opening(settings={"seed": seed, "privacy": privacy, "task": task}, **fields)
    places = zip(("slow", "fast"), shards or (None, None), strict=True)
    history = changed(
        history, "run_created", devices=tuple(Participant(name=n, shard=s) for n, s in places)
    )
    spent = [made.spent(1, "slow", slow), made.spent(1, "fast", fast)] if privacy else []
    return [*history, made.received(1, "fast"), *spent, made.ended(1, status)]


def oracle(steps, delta=1e-5):
    step = dp_accounting.PoissonSampledDpEvent(0.16, dp_accounting.GaussianDpEvent(1))
    accountant = dp_accounting.rdp.RdpAccountant([a for a in ORDERS["rdp"] if 1.5 <= a < 64])
    return pytest.approx(accountant.compose(step, steps).get_epsilon(delta), rel=0.01)


@pytest.mark.parametrize(
    ("first", "second", "steps"),
    [
        ("ab", "ab", 60),  # a record stays on its device: 10 + 50, or 30 + 5
        ("ab", "ba", 80),  # the shards changed devices: 10 + 5, or 30 + 50
        ("ab", "cd", 80),  # a record may lie on the busiest device of each
        (None, None, 60),  # boards' own data
    ],
)
def test_the_total_is_that_of_the_unluckiest_record(tmp_path, first, second, steps):
    runs = run(1, 10, 30, shards=first), run(2, 50, 5, shards=second, status="failed")
    (total,) = study_of(tmp_path, *runs).totals
    assert (total.private.max_epsilon, total.unbounded_by) == (oracle(steps), ())


def test_a_validation_run_and_its_test_run_count_as_one_partition(tmp_path):
    runs = [run(1, 9, 9), run(1, 9, 9, shards="ef", evaluation_split="validation")]
    assert study_of(tmp_path, *runs).totals[0].partitions == 1
    assert study_of(tmp_path, runs[0], run(2, 9, 9, shards="cd")).totals[0].partitions == 2


def test_repeated_and_superseded_runs_count_and_the_least_delta_is_used(tmp_path):
    cells = [(run(1, 10, 10), {}), (run(2, 10, 10, privacy={"delta": 1e-7}), {})]
    folder = sweep(tmp_path / "sweep", cells)
    made.stored(folder / "superseded/c0-1", run(1, 20, 20))
    study = read_study([folder, made.stored(tmp_path / "again", run(1, 5, 5))])
    (total,) = study.totals
    assert (len(study.runs), total.runs, total.private.delta) == (3, 4, 1e-7)
    assert total.private.max_epsilon == oracle(45, 1e-7)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (run(3, 1, 1, privacy=None), "a run is not private"),
        (run(3, 1, 1, privacy=None, data="/moved"), "a run is not private"),
        (run(3, 1, 1, privacy=None, data_fingerprint="a subset"), "a run is not private"),
        (run(3, 1, 1, privacy={"reproducible_noise": True}), "a run has no guarantee"),
        (run(3, 1, 1, exposes_records=True), "a run has no guarantee"),
        (run(3, 1, 1, privacy=None, data="/other", data_fingerprint="other"), None),
    ],
)
def test_one_unprotected_run_on_the_same_records_leaves_no_bound(tmp_path, other, cause):
    row = table(study_of(tmp_path, run(1, 9, 9), run(2, 9, 9), other), "total-epsilon")["clips"]
    private = row["ε of those with a guarantee"].removesuffix(" 2 runs")
    assert float(private) == oracle(18)
    assert row["ε of all runs"] == (f"unbounded {cause}" if cause else private)


def test_a_run_with_adaptive_noise_counts_with_its_whole_budget(tmp_path):
    filtered = {"budget": 8, "filter": True}
    runs = [run(seed, 1, 1, privacy=filtered) for seed in (1, 2)]
    (total,) = study_of(tmp_path, *runs).totals
    assert 8 < total.private.max_epsilon < 16


@pytest.mark.parametrize("order", [1, -1])
def test_the_total_stands_on_each_earlier_run_that_it_does_not_hold_once(tmp_path, order):
    first = changed(run(1, 9, 9, conditions=()), "run_created", run_id="a")
    later = [run(2, 9, 9, **continued(a=3)), run(3, 9, 9, **continued(a=3))]
    other = run(4, 9, 9, **continued(z=9))

    def terms(*runs):
        return study_of(tmp_path, *runs[::order]).totals[0].private

    whole = terms(first, *later)
    assert (whole.earlier_epsilon, whole.conditions) == (None, ())
    assert terms(*later).earlier_epsilon == 3
    assert terms(first, *later, other).earlier_epsilon == 9
    both = terms(*later, other)
    assert (both.earlier_epsilon, both.earlier_delta) == (12, 2e-5)


@pytest.mark.parametrize("place", ["cells/c2", "superseded/c2-1"])
@pytest.mark.parametrize("status", ["running", "failed"])
@pytest.mark.parametrize(("content", "causes"), [(b"torn", ("unreadable",)), (b"", ())])
def test_a_damaged_cell_leaves_no_bound_unless_it_never_began(
    tmp_path, place, status, content, causes
):
    cells = [(run(1, 9, 9), {}), (run(2, 9, 9), {}), (run(3, 9, 9)[:1], {"status": status})]
    (sweep(tmp_path, cells) / place).mkdir(parents=True)
    (tmp_path / place / "run.db").write_bytes(content)
    assert read_study([tmp_path]).totals[0].unbounded_by == causes
