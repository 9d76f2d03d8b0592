"""One record's presence changes nothing about any other, or the run says that it may."""

import math
import statistics
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from flowerbed.data.partition.assignment import STRATIFIED, TOO_SPARSE, make_partition
from flowerbed.data.subsets import take_subset
from flowerbed.errors import InputError
from flowerbed.experiment.settings import PartitionSettings, SubsetSettings
from tests.support.clips import catalogue_of, hum, no_progress, speech_task, write_clip
from tests.support.data_sets import surveyed, write

KINDS = [
    {"kind": "iid"},
    {"kind": "natural"},
    {"kind": "shards", "labels": 2},
    {"kind": "primary-classes", "labels": 2},
    {"kind": "hetero-dirichlet", "alpha": 1},
    {"kind": "log-normal", "sigma": 0.5},
    {"kind": "unbalanced-dirichlet", "sigma": 0.5},
    {"kind": "unbalanced-dirichlet", "sigma": 0.5, "alpha": 5},
]


def data(size, classes=3, speakers=23):
    catalogue = catalogue_of(
        [n % classes for n in range(size)], [n % speakers for n in range(size)]
    )
    return replace(catalogue, class_count=classes)


def places(catalogue, partition, seed=1, devices=3, subset=None, name=lambda record: record.path):
    """Return each record's device and side, and the conditions."""
    if subset:
        catalogue = take_subset(catalogue, SubsetSettings(**subset), exact=False)
    partition = PartitionSettings(**{"stratified": False} | partition)
    found = {}
    for split in ("test", "validation")[: 1 + bool(partition.validation_fraction)]:
        made = make_partition(catalogue, devices, partition, seed, split)
        for device, shard in enumerate(made.shards):
            found |= {name(record): (device, "train") for record in shard.train}
            found |= {name(record): (device, split) for record in shard.test}
    return found, (*catalogue.conditions, *made.conditions)


def without(catalogue, record):
    return replace(catalogue, records=[other for other in catalogue.records if other != record])


def disturbed(catalogue, partition, **options):
    """Return the most other records whose place changes when one record is removed."""
    before, _ = places(catalogue, partition, **options)
    most = 0
    for record in catalogue.records:
        after, _ = places(without(catalogue, record), partition, **options)
        most = max(most, len({path for path, _ in before.items() ^ after.items()} - {record.path}))
    return most


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: "-".join(map(str, kind.values())))
@settings(max_examples=12)
@given(
    size=st.integers(30, 60),
    seed=st.integers(0, 2**63 - 1),
    hold_out=st.sampled_from(["records", "speakers"]),
    validation=st.sampled_from([None, 0.2]),
    subset=st.sampled_from([None, {"train_fraction": 0.8}]),
)
def test_removing_any_record_changes_no_other(kind, size, seed, hold_out, validation, subset):
    partition = kind | {"hold_out": hold_out, "validation_fraction": validation}
    _, conditions = places(data(size), partition, seed, subset=subset)
    assert conditions == (TOO_SPARSE,) or not disturbed(
        data(size), partition, seed=seed, subset=subset
    )


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: "-".join(map(str, kind.values())))
def test_ample_data_has_no_condition_and_a_stratified_partition_has_one(kind):
    assert places(data(600), kind)[1] == ()
    assert places(data(600), kind | {"stratified": True})[1] == (STRATIFIED,)
    assert disturbed(data(40), kind | {"stratified": True}) > 0


def test_a_class_or_a_speaker_of_one_record_moves_no_other():
    catalogue = replace(data(90), class_count=4)
    odd = replace(catalogue.records[0], label=3, group="heard once")
    catalogue = replace(catalogue, records=[odd, *catalogue.records[1:]])
    for kind in KINDS:
        partition = kind | {"hold_out": "speakers"}
        before, conditions = places(catalogue, partition)
        before.pop(odd.path, None)
        assert (places(without(catalogue, odd), partition)[0], conditions) == (before, ())


def test_too_few_records_still_run_and_say_so():
    found, conditions = places(data(12), {}, devices=6)
    assert conditions == (TOO_SPARSE,)
    assert {device for device, side in found.values() if side == "train"} == set(range(6))


@pytest.mark.parametrize("size", range(290, 310))
def test_a_subset_by_count_moves_no_other_record_or_says_so(size):
    def subset(size):
        return take_subset(data(size), SubsetSettings(train=100), exact=False)

    taken = subset(size)
    assert abs(len(taken.records) - 100) < 30
    if not taken.conditions:
        for neighbour in (subset(size - 1), subset(size + 1)):
            changed = {record.path for record in {*taken.records} ^ {*neighbour.records}}
            assert changed <= {f"clips/{size - 1}.wav", f"clips/{size}.wav"}


def test_only_an_exact_or_borderline_subset_is_a_condition():
    def settings_named(size, exact):
        taken = take_subset(data(size), SubsetSettings(train=100), exact=exact)
        return [condition.setting for condition in taken.conditions]

    assert settings_named(303, exact=False) == []
    assert settings_named(303, exact=True) == ["task.subset.train_fraction"]
    assert settings_named(299, exact=False) == ["task.subset.train_fraction"]  # 0.33 or 0.34


def test_iid_places_are_uniform():
    counts = Counter(places(data(6000), {"validation_fraction": 0.1}, devices=4)[0].values())
    shares = {"train": 0.7, "validation": 0.1, "test": 0.2}
    expected = [6000 / 4 * shares[side] for _, side in counts]
    assert len(counts) == 12 and chisquare(list(counts.values()), expected).pvalue > 0.001


def shards_of(devices, catalogue, **partition):
    made = make_partition(catalogue, devices, PartitionSettings(stratified=False, **partition), 1)
    assert not made.conditions
    return [shard.train + shard.test for shard in made.shards]


def test_uneven_kinds_keep_their_distributions():
    catalogue = data(20_000, classes=50)
    sizes = [len(held) for held in shards_of(100, catalogue, kind="log-normal", sigma=0.5)]
    assert statistics.stdev(map(math.log, sizes)) == pytest.approx(0.5, rel=0.2)

    mixes = [
        Counter(record.label for record in held)
        for held in shards_of(10, catalogue, kind="hetero-dirichlet", alpha=1)
    ]
    shares = [mix[label] / 400 for mix in mixes for label in range(50)]
    assert statistics.pvariance(shares) == pytest.approx(0.1 * 0.9 / 11, rel=0.2)

    for held in shards_of(10, catalogue, kind="shards", labels=5):
        assert len({record.label for record in held}) == 5
    for held in shards_of(10, catalogue, kind="primary-classes", labels=5):
        primary = Counter(record.label for record in held).most_common(5)
        assert sum(count for _, count in primary) / len(held) == pytest.approx(0.8, abs=0.04)
    speakers = [
        {record.group for record in held} for held in shards_of(3, catalogue, kind="natural")
    ]
    assert sum(map(len, speakers)) == 23


def test_a_lossless_copy_moves_no_record(tmp_path):
    def by_name():
        catalogue = speech_task().scan(tmp_path, no_progress)
        return places(catalogue, {}, devices=2, name=lambda record: record.path.split(".")[0])[0]

    sounds = {f"sad/{n}": (hum(150 + 5 * n) * 2**15).astype("int16") for n in range(24)}
    for name, samples in sounds.items():
        write_clip(tmp_path / f"{name}.flac", samples)
    before = by_name()
    for name, samples in sounds.items():
        write_clip(tmp_path / f"{name}.wav", samples)
    assert by_name() == before


def test_a_text_that_two_writers_share_does_not_follow_either(tmp_path):
    rows = [f"text {n},{n % 2},writer {n % 12}" for n in range(60)]
    file = write(tmp_path / "a.csv", "\n".join(["text,label,user", *rows, "text 0,0,writer 1"]))
    catalogue = surveyed("text", file)[1]
    by_digest = {"name": lambda record: record.digest}
    assert len(places(catalogue, {"kind": "natural"}, **by_digest)[0]) == 59
    assert len(places(catalogue, {"kind": "iid"}, **by_digest)[0]) == 60


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_named_speakers_get_a_device_each_whatever_the_seed(seed, stratified):
    catalogue = data(60, speakers=5)
    *names, unseen = sorted({record.group for record in catalogue.records}, reverse=True)
    partition = {"kind": "natural", "stratified": stratified}
    for given_names in (
        {"device_speakers": [*names, unseen]},
        {"device_speakers": names, "test_speakers": [unseen]},
    ):
        order = given_names["device_speakers"]
        options = {"seed": seed, "devices": len(order)}
        found, conditions = places(catalogue, partition | given_names, **options)
        assert conditions == (STRATIFIED,) * stratified
        for record in catalogue.records:
            device, side = found[record.path]
            assert order[device] == record.group if record.group in order else side == "test"
        assert stratified or disturbed(catalogue, partition | given_names, **options) == 0


def test_named_speakers_must_match_the_devices_and_the_data():
    catalogue = data(60, speakers=3)
    first, second, third = sorted({record.group for record in catalogue.records})
    for names, devices, words in (
        ([first, second], 3, "2 names for 3 devices"),
        ([first, second], 2, f"leaves out '{third}'"),
        ([first, second, "Bern"], 3, "no speaker 'Bern'"),
    ):
        with pytest.raises(InputError, match=words):
            places(catalogue, {"kind": "natural", "device_speakers": names}, devices=devices)
    with pytest.raises(ValueError, match="kind: natural"):
        PartitionSettings(device_speakers=[first])
    with pytest.raises(ValueError, match="once"):
        PartitionSettings(kind="natural", device_speakers=[first, first])
