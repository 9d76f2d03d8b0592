"""The docs, the examples, the JSON Schema and the code describe the same settings."""

import json
import re

import jsonschema
import pytest

from flowerbed.experiment.documents import dump_yaml, parse_yaml, read_yaml
from flowerbed.experiment.settings import Experiment
from flowerbed.tasks import registry
from flowerbed_server import schema
from flowerbed_server.api import load_experiment, load_sweep
from flowerbed_server.api.sweeps.grid import is_sweep_file
from tests.support.pages import PAGES, ROOT, blocks, name, prose

SCHEMA = json.loads((ROOT / "experiments" / schema.FILE_NAME).read_text())
BASE = {"task": {"name": "speech-emotion"}, "stop": {"rounds": 1}}
EXAMPLES = sorted((ROOT / "experiments").glob("*.yaml"))


def keys_of(part):
    if isinstance(part, dict):
        yield from part.get("properties", ())
    for inner in (
        part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    ):
        yield from keys_of(inner)


def test_the_committed_schema_is_the_generated_one_and_knows_every_name():
    assert schema.experiment_schema() == SCHEMA, "run `make schema`"
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert schema.TASK_OPTIONS.keys() == registry._TASKS.keys()


def test_the_docs_name_every_key():
    code = "\n".join(
        t for page in PAGES for t in (*re.findall(r"`(.+?)`", prose(page)), *blocks(page, "yaml"))
    )
    assert {key for key in keys_of(SCHEMA) if not re.search(rf"\b{key}\b", code)} == set()


def test_the_reference_names_no_key_that_is_not_there():
    rows = re.findall(
        r"^\| (`[a-z_]+`(?:, `[a-z_]+`)*) \|", prose(ROOT / "docs/reference/experiments.md"), re.M
    )
    named = {key for row in rows for key in re.findall(r"\w+", row)} - {"fleet", "sim"}
    assert len(named) > 30 and named <= set(keys_of(SCHEMA))


@pytest.mark.parametrize(
    "mistake",
    [
        {"trainig": {}},
        {"training": {"batch_size": 0}},
        {"strategy": {"name": "fedavg", "alpha": 0.4}},
        {"task": {"name": "image", "model": "ser-cnn"}},
    ],
)
def test_the_schema_marks_mistakes(mistake):
    jsonschema.validate(BASE, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(BASE | mistake, SCHEMA)


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_an_example_loads(file):
    if is_sweep_file(file):
        assert load_sweep(file).conditions
    else:
        jsonschema.validate(read_yaml(file), SCHEMA)
        assert load_experiment(file) and f"$schema={schema.FILE_NAME}" in file.read_text()


def test_the_docs_settings_load(tmp_path):
    parsed = [parse_yaml(text, page.name) for page in PAGES for text in blocks(page, "yaml")]
    ours = [each for each in parsed if each.keys() <= Experiment.model_fields.keys()]
    assert len(ours) > 10
    for settings in ours:
        whole = BASE | settings | {"task": BASE["task"] | settings.get("task", {})}
        jsonschema.validate(whole, SCHEMA)
        (tmp_path / "e.yaml").write_text(dump_yaml(whole))
        load_experiment(tmp_path / "e.yaml")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", prose(index))}
    assert set(PAGES) - listed <= {index, ROOT / "README.md"}


def test_the_pages_that_code_and_examples_name_exist():
    folders = ("benchmarks", "client", "core", "experiments", "inventory", "server")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    text = "".join(file.read_text() for file in files if file.suffix in (".py", ".yaml"))
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and named <= set(map(name, PAGES))
