import sys

import numpy as np
import pytest

from flowerbed.data.feature_cache import load_examples
from flowerbed.errors import InputError
from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import TaskSettings
from flowerbed.tasks.registry import build_task, survey
from tests.support.examples import edit, write

TASK = """\
from torch import nn
from flowerbed.extend import FileTask

class Numbers(FileTask):
    classes = ("Low", "High")
    suffixes = (".txt",)
    input_shape = (1,)
    width: int = 2

    @classmethod
    def features(cls, file):
        return [float(file.read_text())]

    def build_model(self):
        return nn.Sequential(nn.Linear(1, self.width), nn.Linear(self.width, 2))
"""
TABLE = """\
import numpy as np
from torch import nn
from flowerbed.extend import Row, TableTask

class Sheet(TableTask):
    classes = ("0", "1")
    suffixes = (".csv",)
    input_shape = (2,)

    @classmethod
    def rows(cls, file):
        for line in file.read_text().splitlines():
            *values, label, site = line.split(",")
            yield Row(np.array(values, "<f4").tobytes(), label, site)

    @classmethod
    def features(cls, content):
        return np.frombuffer(content, "<f4")

    def build_model(self):
        return nn.Linear(2, 2)
"""


def quiet(done, total):
    pass


@pytest.fixture
def lab(tmp_path):
    write(tmp_path / "my_lab/tasks.py", TASK)
    for number in range(6):
        write(tmp_path / f"data/{'High' if number > 2 else 'Low'}/{number}.txt", str(number))
    write(tmp_path / "e.yaml", "task: {name: my_lab.tasks:Numbers, data: data}\nstop: {rounds: 1}")
    return tmp_path


def surveyed(lab, *overrides):
    return survey(load_experiment(lab / "e.yaml", overrides).task, quiet)


def values(settings, catalogue, cache):
    records = catalogue.records
    examples = load_examples(build_task(settings), catalogue.root, records, cache, quiet)
    inputs, labels = examples.read(range(len(records)))
    return sorted(zip(inputs.tolist(), labels.tolist(), strict=True))


def test_a_task_beside_the_experiment_reads_class_folders(lab):
    write(lab / "data/Low/copy.txt", "0")
    settings, catalogue = surveyed(lab, "task.width=7")
    assert values(settings, catalogue, lab) == [([float(n)], int(n > 2)) for n in range(6)]
    assert catalogue.problems[0].description.startswith("duplicates Low/")
    assert build_task(settings).build_model()[0].out_features == 7
    assert str(lab) not in settings.model_copy(update={"data": None}).model_dump_json()


def test_an_edit_to_a_sibling_module_takes_effect_and_spoils_the_cached_features(lab):
    write(lab / "scales.py", "SCALE = 1")
    write(lab / "unrelated.py", "raise SystemExit")
    edit(lab / "my_lab/tasks.py", "return [", "from scales import SCALE\n        return [SCALE * ")
    before = surveyed(lab)
    assert values(*before, lab)[-1] == ([5.0], 1)
    write(lab / "unrelated.py", "")
    assert surveyed(lab)[0] == before[0]
    write(lab / "scales.py", "SCALE = 2")
    assert values(*surveyed(lab), lab)[-1] == ([10.0], 1)
    assert values(*before, lab / "empty")[-1] == ([5.0], 1)


def test_an_installed_package_is_found_and_so_are_its_edits(lab, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    (lab / "my_lab").rename(site / "my_lab")
    write(site / "my_lab/__init__.py", "")
    monkeypatch.syspath_prepend(site)
    assert values(*surveyed(lab), lab)[-1] == ([5.0], 1)
    edit(site / "my_lab/tasks.py", "return [", "return [3 * ")
    assert values(*surveyed(lab), lab)[-1] == ([15.0], 1)


def test_labels_may_come_from_names_and_a_test_split_is_kept(lab):
    label = "    @classmethod\n    def label(cls, path):\n"
    label += "        return path.stem.partition('_')[2] or None"
    edit(lab / "my_lab/tasks.py", "    width: int = 2", f"    width: int = 2\n{label}")
    for name in ("train/1_Low", "train/2_High", "train/3", "test/4_High"):
        write(lab / f"named/{name}.txt", name.split("/")[1][0])
    _, catalogue = surveyed(lab, f"task.data={lab / 'named'}")
    assert [(r.path, r.label) for r in catalogue.records] == [
        ("train/1_Low.txt", 0),
        ("train/2_High.txt", 1),
    ]
    assert [record.path for record in catalogue.test_records] == ["test/4_High.txt"]


@pytest.mark.parametrize("side", ["train", "validation", "test"])
def test_a_bad_target_in_any_split_is_named_before_the_run(lab, side):
    targets = "    @classmethod\n    def targets(cls, file):\n        return float(file.stem)\n"
    edit(lab / "my_lab/tasks.py", 'classes = ("Low", "High")', 'target_names = ("age",)')
    edit(lab / "my_lab/tasks.py", "    def build_model", f"{targets}\n    def build_model")
    edit(lab / "my_lab/tasks.py", "self.width, 2", "self.width, 1")
    for number, name in enumerate(("train/1", "validation/2", "test/3", f"{side}/nan")):
        write(lab / f"ages/{name}.txt", str(number))
    with pytest.raises(InputError, match=f"targets of .*{side}/nan.txt are not finite"):
        surveyed(lab, f"task.data={lab / 'ages'}")


def test_a_table_gives_a_record_a_row(lab):
    write(lab / "sheet.py", TABLE)
    write(lab / "data/sheet.csv", "1,2,0,north\n3,4,1,south\n")
    settings, catalogue = surveyed(lab, "task.name=sheet:Sheet")
    assert values(settings, catalogue, lab) == [([1.0, 2.0], 0), ([3.0, 4.0], 1)]
    assert [record.group for record in catalogue.records] == ["north", "south"]
    one = write(lab / "one.csv", "5,6,?,?")
    np.testing.assert_array_equal(build_task(settings).features(one), [5, 6])


def test_set_may_go_back_to_a_built_in_task(lab):
    assert load_experiment(lab / "e.yaml", ["task.name=image"]).task.options == {}


def test_settings_alone_import_nothing(lab, monkeypatch):
    """This is all that a device does with what a server sends."""
    settings, _ = surveyed(lab)
    write(lab / "trap.py", "raise AssertionError('imported')")
    monkeypatch.syspath_prepend(lab)
    asked = [
        {"name": "trap:Task"},
        {"name": "trap:Task", "code": str(lab)},
        {"name": "trap:Task", "code": settings.options["code"]},
        {"name": "my_lab.tasks:nn", "code": settings.options["code"]},
    ]
    for each in asked:
        with pytest.raises(InputError, match="is not here"):
            build_task(TaskSettings(**each))
    assert "trap" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("(FileTask):", "(FileTask)", r"SyntaxError.*my_lab/tasks.py, line 4"),
        ("from torch", "import absent_thing\nfrom torch", "absent_thing.*task.requirements"),
        ("class Numbers", "class Number", "no 'Numbers'. Did you mean 'Number'"),
        ("(FileTask)", "", "is not a task"),
        ("def build_model", "def model", "lacks build_model"),
        ("    @classmethod\n", "", "Put @classmethod above Numbers.features"),
        ('    classes = ("Low", "High")\n', "", "'Numbers.classes' is missing"),
        ('"Low", "High"', '"Low", "Low"', "holds a class twice"),
        ('"Low", "High"', '"a", "b"', "holds none of"),
        ('(".txt",)', '".txt"', "suffixes should be a list"),
        ('".txt"', '".wav"', "holds no .wav file"),
        ("(1,)", "(2,)", r"shape \(1,\).*input_shape, float32 \(2,\)"),
        ("float(file.read_text())", "1 / 0", r"ZeroDivisionError.*line 12"),
        ("float(file.read_text())", "float('nan')", "not finite"),
        ("width, 2)", "width, 3)", r"scores of shape \(4, 3\)"),
        ("Linear(1,", "Linear(4,", "The model fails on Numbers's features"),
        ("width: int", "data: int = 1\n    width: int", "option 'data', which is Flowerbed's"),
    ],
)
def test_a_slip_in_the_code_is_named(lab, old, new, said):
    edit(lab / "my_lab/tasks.py", old, new)
    with pytest.raises(InputError, match=said):
        surveyed(lab)


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("task.widht=3", "Did you mean 'width'"),
        ("task.width=wide", "task.width"),
        ("task.classes=[Low]", "Unknown key 'task.classes'"),
        ("task.name=my_labs.tasks:Numbers", "no my_labs.py or my_labs/ beside"),
        ("task.name=my_lab/tasks.py:Numbers", "write my_lab.tasks:Keywords"),
        ("task.name=os:system", "Rename yours"),
        ("task.name=__main__:Task", "Put the class in a file"),
        ("task.requirements=[--index-url=x]", "is not a requirement"),
        ("task.requirements=[gone.whl]", "There is no wheel"),
    ],
)
def test_a_slip_in_the_settings_is_named(lab, override, said):
    with pytest.raises(InputError, match=said):
        surveyed(lab, override)


def test_a_package_that_holds_a_data_set_is_refused(lab):
    with (lab / "my_lab/records.json").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(InputError, match="would go to every device"):
        surveyed(lab)


def test_a_pattern_labels_a_file_task_unless_the_option_is_its_own(lab):
    override = "task.pattern=(?P<label>Low|High)/(?P<group>[0-4])"
    found = [(record.label, record.group) for record in surveyed(lab, override)[1].records]
    assert found == [(1, "3"), (1, "4"), (0, "0"), (0, "1"), (0, "2")]
    edit(lab / "my_lab/tasks.py", "width: int = 2", "width: int = 2\n    pattern: str = ''")
    assert len(surveyed(lab, override)[1].records) == 6
