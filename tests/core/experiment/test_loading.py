import re

import pytest
import yaml

from flowerbed.errors import InputError
from flowerbed.experiment.documents import dump_yaml, parse_yaml
from flowerbed.experiment.loading import experiment_yaml, load_experiment

TEXT = """\
name: Café
task:
  name: speech-emotion
  data: clips
privacy: {noise_multiplier: 1, delta: 1e-5}
stop: {time: 1h30m}
"""


@pytest.fixture
def load(tmp_path):
    def load(content=TEXT, *overrides):
        file = tmp_path / "trial.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_experiment(file, overrides)

    return load


def test_paths_start_at_the_file_and_in_overrides_at_the_current_folder(
    load, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path.parent)
    assert load().task.data == tmp_path / "clips"
    assert load(TEXT, "task.data=a #1: b").task.data == tmp_path.parent / "a #1: b"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("latin-1"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("  ", "\t"),
        TEXT.replace(": ", ":\t").replace("\n", "\t# a note\n"),
        TEXT.replace("name: ", "name:\xa0"),
        'format: "1"\nseed: "0"\n' + TEXT,
        TEXT.replace("1e-5", '"0.00001"'),
        TEXT.replace("1h30m", "90 min"),
        TEXT.replace("1h30m", "1.5H"),
        TEXT.replace("1h30m", "05400"),
    ],
)
def test_files_as_people_save_them_mean_the_same(load, content):
    assert load(content) == load()
    assert (load().stop.time, load().privacy.delta) == (5400, 1e-5)


def test_names_stay_as_written_where_yaml_would_see_switches_or_numbers(load):
    text = "name: 1.10\ntask: {name: text, data: 01, classes: [yes, No, 01, 1.50, =, 7]}\n"
    experiment = load(text + "stop: {rounds: 1}\nprivacy: {budget: 1, budgets: {01: 2, no: 3}}")
    assert (experiment.name, experiment.task.data.name) == ("1.10", "01")
    assert experiment.task.options["classes"] == ["yes", "No", "01", "1.50", "=", 7]
    assert experiment.privacy.budgets == {"01": 2, "no": 3}
    assert load(experiment_yaml(experiment)) == experiment
    assert load(TEXT, "task.classes=[on, off]").task.options["classes"] == ["on", "off"]


def test_a_tables_categories_stay_as_written(load):
    task = "{name: table, label_column: a, categories: {smoker: [Yes, No], ward: [01, 1.50]}}"
    options = load(f"task: {task}\nstop: {{rounds: 1}}").task.options
    assert options["categories"] == {"smoker": ["Yes", "No"], "ward": ["01", "1.50"]}


def test_values_have_the_types_that_users_mean_and_keep_them_when_written():
    read = parse_yaml("[no, On, 'no', 1e-5, 010, 1_000, 1:30, 2027-01-04, =]", "a")
    assert read == [False, True, "no", 1e-5, 10, 1000, "1:30", "2027-01-04", "="]
    values = [*read, "1e5", "089", "0o7", "1_0.5", "0x1f"]
    assert parse_yaml(dump_yaml(values), "a") == yaml.safe_load(dump_yaml(values)) == values
    assert parse_yaml("[007, no]", "a", "task.partition.test_speakers") == ["007", "no"]


@pytest.mark.parametrize(("stored", "typed"), [("é", "e\u0301"), ("e\u0301", "é")])
def test_a_path_is_found_however_its_accents_are_stored(load, tmp_path, stored, typed):
    folder = tmp_path / f"mes donn{stored}es" / "clips"
    folder.mkdir(parents=True)
    assert load(TEXT.replace("clips", f"mes donn{typed}es/clips")).task.data.samefile(folder)


def test_a_file_of_profiles_means_the_same_as_windows_saves_it(load, tmp_path):
    (tmp_path / "clean.yaml").write_text("profiles: {pi: {epoch_seconds: 90, cores: 4}}")
    saved = 'format: "1"\r\nprofiles:\r\n\tpi: {epoch_seconds: 1.5m, cores: "4"}\r\n'
    (tmp_path / "saved.YAML").write_bytes(saved.encode("utf-16"))
    clean, other = (
        load(f"{TEXT}simulation: {{profiles: {name}}}") for name in ("clean.yaml", "saved.YAML")
    )
    assert clean == other


def test_spaces_around_the_equals_sign_of_an_override_mean_nothing(load, tmp_path):
    spaced = load(TEXT, f"task.data = {tmp_path}", "name = mine", "seed = 3")
    assert spaced == load(TEXT, f"task.data={tmp_path}", "name=mine", "seed=3")


def test_overrides_set_add_and_remove(load):
    experiment = load(
        TEXT, "privacy=null", "strategy=fedasync", "strategy.alpha=0.6", "devices=pi3b,pi3b"
    )
    assert experiment.privacy is None and experiment.devices == ("pi3b", "pi3b")
    assert (experiment.strategy.name, experiment.strategy.options) == ("fedasync", {"alpha": 0.6})


@pytest.mark.parametrize("name", ["Café", "1e5", "null ", "a: {{ b }}"])
def test_the_resolved_file_loads_to_the_same_experiment(load, name):
    experiment = load(TEXT, f"name={name}", "faults.scheduled=[{device: a, at: 3m}]")
    assert load(experiment_yaml(experiment)) == experiment


BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (TEXT.replace("privacy", "privcy"), [], "Unknown key 'privcy'. Did you mean 'privacy'?"),
        (TEXT, ["training.batchsize=3"], "Did you mean 'batch_size'?"),
        (TEXT, ["privcy=null"], "Did you mean 'privacy'?"),
        (TEXT, ["training.optimizer=adom"], "Did you mean 'adam'?"),
        (TEXT, ["training.epochs=yes"], "not true or false"),
        (TEXT, ["privacy.delta=2"], "privacy.delta: should be less than 1"),
        (TEXT, ["privacy.noise_multiplier=.nan"], "privacy.noise_multiplier"),
        (TEXT, ["privacy.noise_multiplier=null"], "give noise_multiplier, or a budget"),
        (TEXT, ["devices=0"], "devices: should be greater than 0"),
        (TEXT, ["stop.time=soon"], "such as 45s, 90m or 1.5h"),
        (TEXT, [f"stop.time={'11s' * 33}x"], "such as 45s"),
        (TEXT.replace("stop", "Stop"), [], "Did you mean 'stop'?"),
        (TEXT, ["training.optimizer=SGD"], "Did you mean 'sgd'?"),
        (TEXT.replace("Café", "[red]"), [], "Put it in quotes"),
        (TEXT.replace("Café", "{{ a }}"), [], "Quote text that holds braces"),
        (TEXT.replace("  data", "\tdata"), [], "with tabs and others with spaces"),
        (TEXT, ["faults.scheduled=[{device: ../é, at: 1}]"], "'../é' cannot name a device"),
        (TEXT, ["simulation.profiles={<a>: {epoch_seconds: 1}}"], "profiles.<a>: '<a>' cannot"),
        (TEXT + "seed: !!bool a\n", [], "its !!tag"),
        (TEXT + "---\nseed: 1\n", [], "expected a single document"),
        (TEXT, ["stop=null"], "would never end"),
        (TEXT, ["seed"], "should look like"),
        (TEXT, ["privacy="], "has no value"),
        (TEXT, ["name.first=a"], "no keys inside"),
        ("task: a\nprivacy:\nstop: {rounds: 1}", [], "'privacy' is empty"),
        (TEXT + "name: again\n", [], "line 7: 'name' is given twice"),
        (TEXT + "seed: [1\n", [], "line 8"),
        (TEXT + "seed: !!python/object:os.system {}\n", [], "line 7"),
        ("stop: {rounds: 1}", [], "'task' is missing"),
        ("", [], "should hold keys"),
        (b"\x00\x01\x02", [], "not YAML text"),
        (TEXT.replace("Café", "Первый опыт").encode("cp1251"), [], "Save it as UTF-8"),
        (TEXT + "a: {<<: {b: 1}, c: 1, c: 2}", [], "'c' is given twice"),
        (BOMB, [], "expands past"),
        ("a: &a [*a]", [], "expands past"),
        ("a: " + "[" * 5000, [], "nests deeper"),
        ("#" * 300_000, [], "larger than 256 kB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_names_its_cause(load, content, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(content, *overrides)
