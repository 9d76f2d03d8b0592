"""A report opens with what happened and what to distrust, and folds the rest away."""

import html
import re

import pytest

from flowerbed.experiment.settings import Experiment
from flowerbed.metrics import ACCURACY
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed_server.api import write_report
from flowerbed_server.events import AppScore, MetricsReported
from flowerbed_server.reports.overview import answers, caveats
from flowerbed_server.reports.result_tables import result_tables
from tests.support import histories as made
from tests.support.studies import changed, continued, scripted, study_of, sweep

MOON = EpsilonCondition(kind="classes", description="the moon", setting="x", remedy="Fix it.")
ASYNC = {"strategy": {"name": "fedasync"}}


@pytest.mark.parametrize("as_sweep", [False, True])
def test_each_caveat_is_said_once_and_before_any_table(tmp_path, as_sweep):
    fields = {"runtime": "sim", "synthetic_data": True, "conditions": (MOON,), "warnings": ("Eh!",)}
    shared = {"privacy": {"noise_multiplier": 1}, "fields": fields, "every": 2}
    runs = [scripted([10, 40, 70], **shared), scripted([10, 65, 80], **shared, **ASYNC)]
    if as_sweep:
        folders = [sweep(tmp_path / "sweep", [(run, {}) for run in runs])]
    else:
        folders = [made.stored(tmp_path / str(n), run) for n, run in enumerate(runs)]
    page = html.unescape(write_report(*folders, out=tmp_path / "r.html", target=0.99).read_text())
    for said in (
        *("Times are virtual", "data is generated", "on the moon", "It trusts only", "Eh!"),
        *("Not every round was scored, so", "One seed each", "Target: 99%"),
    ):
        assert page.count(said) == 1, said
        assert page.index(said) < page.index("<table") or said.startswith("Target")
    assert page.index("What happened") < page.index("What to distrust")
    assert page.partition("<details")[0].count("<table") == 1
    assert not re.search(r'<details class="fold"[^>]* open', page)
    tables = set(re.findall(r'<table id="(.*?)"', page))
    assert "fairness" in tables
    assert not tables & {"speed", "convergence", "oscillations", "paired-accuracy", "paired-speed"}


def test_the_answers_rank_only_what_can_be_compared(tmp_path):
    other = {"task": {"name": "image"}, "fields": {"data_fingerprint": "other"}}
    runs = [scripted([10, 40, 70]), scripted([10, 65, 80], **ASYNC), scripted([10, 30], **other)]
    study = study_of(tmp_path, *runs, target=0.6, names={"fedasync": "Ours"})
    assert answers(study) == [
        "Final test accuracy was 80.0% for Ours and 70.0% for speech-emotion, fedavg. "
        "Chance level is 10.0%.",
        "Ours reached the target (60%) in 10.0 s; speech-emotion, fedavg took 20.0 s.",
        "Final test accuracy was 30.0% for image, fedavg. Chance level is 10.0%.",
        "The target (60%) was not reached by image, fedavg.",
    ]


def test_a_caveat_of_some_conditions_names_them(tmp_path):
    runs = [scripted([10, 70]), scripted([10, 70], fields={"synthetic_data": True}, **ASYNC)]
    scopes = {each.text[:12]: each.scope for each in caveats(study_of(tmp_path, *runs))}
    assert scopes == {"The data is ": "fedasync", "One seed eac": ""}


def test_a_runs_own_warning_names_its_condition(tmp_path):
    runs = [scripted([10, 70]), scripted([10, 70], fields={"warnings": ("Too high.",)}, **ASYNC)]
    (found,) = (each for each in caveats(study_of(tmp_path, *runs)) if each.text == "Too high.")
    assert (found.scope, found.grave) == ("fedasync", True)


def test_the_total_with_earlier_training_is_said_once_for_all_noise_levels(tmp_path):
    later = {"start_from": "/a", "fields": continued(a=3)}
    runs = [scripted([10] * n, privacy={"noise_multiplier": n}, **later) for n in (2, 3, 4)]
    (found,) = (each for each in caveats(study_of(tmp_path, *runs)) if "Together" in each.text)
    assert (found.scope, found.grave) == ("", True)


@pytest.mark.parametrize("order", [1, -1])
def test_the_highest_epsilon_is_never_among_those_left_out(tmp_path, order):
    runs = [
        scripted([10] * n, privacy={"noise_multiplier": 1, "delta": 10**-n}) for n in range(3, 8)
    ]
    assert "δ = 1e-07" in " ".join(answers(study_of(tmp_path, *runs[::order])))


def test_tests_on_validation_are_not_counted_with_those_on_test(tmp_path):
    runs = [
        scripted([10, 40 + gain * seed], seed=seed, fields={"evaluation_split": split}, **strategy)
        for split in ("test", "validation")
        for gain, strategy in ((1, {}), (3, ASYNC))
        for seed in (1, 2, 3)
    ]
    told = [each for each in answers(study_of(tmp_path, *runs)) if "paired test" in each]
    assert sorted(each.partition(" found")[0] for each in told) == [
        "In final accuracy on validation, 0 of 1 paired test",
        "In final accuracy, 0 of 1 paired test",
    ]


def app(rate, seed):
    settings = {"name": "app", "seed": seed, "devices": 2}
    settings["app"] = {"folder": "own/a", "id": "a", "run_config": {"rate": rate}}
    score = AppScore(key="server/acc", metric=ACCURACY)
    metrics = {score.key: 0.4 + rate * seed / 100}
    reported = MetricsReported(at=1, version=0, model_at=1, metrics=metrics, score=score)
    opening = made.opening(evaluation_split="reported")
    opening = changed(opening, "run_created", experiment=Experiment.model_validate(settings))
    return [*opening, reported, made.ended(1)]


def test_the_tables_of_experiments_come_before_those_of_apps_and_have_the_plain_names(tmp_path):
    tuned = scripted([10, 40], fields={"evaluation_split": "validation"})
    study = study_of(tmp_path, app(1, 1), tuned, scripted([10, 50]))
    keys = [each.key for each in result_tables(study)]
    assert keys.index(keys[0] + "-validation") < keys.index(keys[0] + "-reported")


def test_tests_of_apps_are_not_said_to_be_on_validation(tmp_path):
    runs = [app(rate, seed) for rate in (1, 2) for seed in (1, 2, 3)]
    study = study_of(tmp_path, *runs, compare=[["app.run_config.rate=2", "app.run_config.rate=1"]])
    assert any(each.startswith("In final accuracy, ") for each in answers(study))
