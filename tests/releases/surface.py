"""Lists what programs may rely on. To see it: python -m tests.releases.surface"""

import inspect
import re
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from pydantic import TypeAdapter

from flowerbed import extend
from flowerbed_client import predict
from flowerbed_server import api
from flowerbed_server.api.sweeps.grid import SweepFile
from flowerbed_server.assets import asset_folder
from flowerbed_server.cli.commands import app
from flowerbed_server.fleet.inventory.board import Variables
from flowerbed_server.profiles import board_profiles
from flowerbed_server.schema import experiment_schema
from flowerbed_server.web.app import create_app
from flowerbed_server.web.lab import Lab
from tests.releases.served_metrics import metric_families

_OF_THE_CONSOLE = ("/static/{name}", "/new/plan")  # only its own pages use them
_INTERNAL = {  # members of public classes: docs/reference/python-api.md lists them too
    "Experiment": "unused_keys with_app with_partition",
    "Sweep": "former_labels new_cells with_former_labels with_partition_seed with_stratified",
}


def _commands(command, path="flowerbed"):
    yield path
    for parameter in command.params:
        flags = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{path} {flag}" for flag in flags if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _board_command():
    with redirect_stdout(StringIO()) as shown, suppress(SystemExit):
        predict.main(["", "--help"])
    return (f"flowerbed-predict {flag}" for flag in re.findall(r"--[a-z-]+", shown.getvalue()))


def _names(module):
    for name in module.__all__:
        yield (path := f"{module.__name__}.{name}")
        if inspect.isfunction(item := getattr(module, name)):
            yield from (f"{path}({each})" for each in inspect.signature(item).parameters)
        elif inspect.isclass(item):
            ours = [each for each in item.__mro__ if each.__module__.startswith("flowerbed")]
            members = {
                key for each in ours for key in (*vars(each), *inspect.get_annotations(each))
            }
            for key in members.difference(_INTERNAL.get(name, "").split()):
                if not key.startswith(("_", "model_c")):
                    yield f"{path}.{key}"
                    if inspect.isfunction(method := getattr(item, key, None)):
                        taken = inspect.signature(method).parameters.keys() - {"self"}
                        yield from (f"{path}.{key}({each})" for each in taken)


def _keys():
    schema = experiment_schema()
    yield from (f"key {key}" for key in schema["properties"])
    for section in schema["definitions"].values():
        yield from (f"key {key}" for key in section.get("properties", ()))


def _parts(root, schema=None, path="", within=()):
    """Yield the path and the schema of each value that a JSON Schema describes."""
    schema = root if schema is None else schema
    if not isinstance(schema, dict):
        return
    yield path, schema
    if (reference := schema.get("$ref")) and reference not in within:
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from _parts(root, target, path, (*within, reference))
    for each in (e for kind in ("anyOf", "oneOf", "allOf") for e in schema.get(kind, ())):
        yield from _parts(root, each, path, within)
    if "then" in schema:  # the keys of one task or strategy
        name = schema["if"]["properties"]["name"]["const"]
        yield from _parts(root, schema["then"], f"{path}[{name}]", within)
    for key, inner in schema.get("properties", {}).items():
        yield from _parts(root, inner, f"{path}.{key}", within)
    for kind, mark in (("items", "[]"), ("additionalProperties", ".*")):
        yield from _parts(root, schema.get(kind, False), path + mark, within)


def _described(title, root, schema=None, *, typed=False):
    """Yield each key by its whole path, and the words that it may hold."""
    for path, part in _parts(root, schema):
        yield (line := f"{title} {path.lstrip('.')}".strip())
        words = part.get("enum", [part["const"]] if "const" in part else [])
        yield from (f"{line}={word}" for word in words)
        if typed and part.get("type", "null") != "null":
            yield f"{line}: {part['type']}"


def _files():
    yield from _described("experiment", experiment_schema())
    yield from _described("sweep", SweepFile.model_json_schema())
    yield from _described("inventory", Variables.model_json_schema())
    yield from (f"profile {name}" for name in board_profiles())


def _events():
    root = TypeAdapter(api.Event).json_schema()
    for each in root["$defs"].values():
        if "at" in (fields := each.get("properties", {})) and "const" in fields.get("kind", ()):
            yield from (f"event {fields['kind']['const']} {key}" for key in fields)


def _routes():
    """A route that declares no keys is held by its recorded answer: see answers.py."""
    with TemporaryDirectory() as folder:
        root = create_app(Lab(Path(folder))).openapi()
    for path, methods in root["paths"].items():
        for method, route in () if path in _OF_THE_CONSOLE else methods.items():
            yield (title := f"route {method.upper()} {path}")
            yield from (
                f"{title} {each['in']} {each['name']}" for each in route.get("parameters", ())
            )
            status = min(route["responses"])
            bodies = {status: route["responses"][status]}
            bodies |= {"takes": route["requestBody"]} if "requestBody" in route else {}
            for side, body in bodies.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _described(f"{title} {side}", root, schema, typed=True)


def _metrics():
    for family in metric_families():
        yield f"metric {family.name}: {family.type}"
        for sample in family.samples:
            yield f"metric {sample.name}"
            yield from (f"metric {sample.name}{{{label}}}" for label in sample.labels)
    rules = (asset_folder("deploy") / "alerts.yml").read_text()
    yield from (f"alert {name}" for name in re.findall(r"- alert: (\w+)", rules))


def surface():
    commands = (*_commands(typer.main.get_command(app)), *_board_command())
    names = (*_names(api), *_names(extend), *_events())
    return {*commands, *names, *_keys(), *_files(), *_routes(), *_metrics()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
