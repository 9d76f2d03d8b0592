"""A strategy is one file and one line, and no other code knows its name."""

import ast
import re
import textwrap
from pathlib import Path

import jsonschema
import pytest

from flowerbed_server import schema
from flowerbed_server.strategies import BUILT_IN
from tests.support.toy import ToyDevices, ToyRuntime, start

ROOT = Path(__file__).parents[3]
SERVER = ROOT / "server/flowerbed_server"


def mentions(path):
    """Return the file's texts and imports, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    fields = {ast.Constant: "value", ast.ImportFrom: "module", ast.alias: "name", ast.Name: "id"}
    named = [node for node in nodes if type(node) in fields and node not in docstrings]
    return {str(getattr(node, fields[type(node)])) for node in named}


@pytest.mark.parametrize(
    ("folder", "pattern"), [("qa_hfl", r"(?i)qa.?hfl"), ("balanced", r"^balanced$|\.balanced\b")]
)
def test_only_the_registry_names_a_strategy_outside_its_folder(folder, pattern):
    naming = {
        path
        for package in ("core", "client", "server")
        for path in (ROOT / package).glob("flowerbed*/**/*.py")
        if "class_weights" not in path.read_text()  # whose values include 'balanced'
        if SERVER / "strategies" / folder not in path.parents
        and re.search(r"(?i)" + folder.replace("_", ".?"), path.read_text())
        and any(re.search(pattern, text) for text in mentions(path))
    }
    assert naming == {SERVER / "strategies/registry.py"}


@pytest.mark.parametrize("name", ["loop", "receiver", "dispatcher"])
def test_the_loop_does_not_name_secure_aggregation(name):
    assert not re.search(r"(?i)secure|secagg|mask", (SERVER / f"coordinator/{name}.py").read_text())


def test_the_contributing_guides_strategy_runs_and_reaches_the_schema(tmp_path, monkeypatch):
    guide = (ROOT / "docs/how-to/contributing.md").read_text().partition("## Adding a strategy")[2]
    module = {"__name__": __name__}
    exec(textwrap.dedent(re.search(r"```python\n(.*?) *```", guide, re.S)[1]), module)
    monkeypatch.setitem(BUILT_IN, "median", module["ENTRY"])
    devices = ToyDevices()
    devices.step["c"] = 1000
    result = start(tmp_path, ToyRuntime(devices), strategy={"name": "median"}, stop={"rounds": 2})
    assert result.weight == 4
    experiment = {"task": "image", "stop": {"rounds": 1}, "strategy": {"name": "median", "x": 1}}
    with pytest.raises(jsonschema.ValidationError, match="'x' was unexpected"):
        jsonschema.validate(experiment, schema.experiment_schema())
