"""Writes an experiment as a standard Flower app, for nodes that have Flowerbed installed."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from flowerbed import __version__
from flowerbed.errors import InputError
from flowerbed.experiment.loading import experiment_yaml
from flowerbed.experiment.settings import Experiment
from flowerbed.own_code.snapshots import WHEELS, keep_code, snapshots_of, with_frozen_code
from flowerbed.protocol import flower
from flowerbed_server.api.earlier_model.fitting import with_earlier_task
from flowerbed_server.api.places import FlowerNodes, Say, say_nothing
from flowerbed_server.api.preflight import preflight
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.store import check_unused

PACKAGE = "flowerbed_app"
EXPERIMENT = "experiment.yaml"

_SERVER = f'''\
"""Flowerbed's coordinator, for {EXPERIMENT}."""

from pathlib import Path

from flowerbed_server.api.apps.serving import server_app

app = server_app(Path(__file__).parent, built_by="{__version__}")
'''
_CLIENT = f'''\
"""A Flowerbed device, with its ledger and DP-SGD."""

from pathlib import Path

from flowerbed_client.on_flower import client_app

app = client_app(Path(__file__).parent, built_by="{__version__}")
'''
_PROJECT = """\
[project]
name = "{name}"
version = "1.0.0"
description = "A Flowerbed experiment for {nodes} nodes, with partition-id 0 to {last}."
license = {{ text = "The experiment's author's" }}
# Flowerbed {version} must be installed on the SuperLink and the nodes. It is not listed here, since
# Flower would look for that name on PyPI.
dependencies = {dependencies}

[tool.flwr.app]
publisher = "flowerbed"

[tool.flwr.app.components]
serverapp = "{package}.server_app:app"
clientapp = "{package}.client_app:app"

[tool.flwr.app.config]
# The data set, on the SuperLink and on each node without `data` in its node config.
data = {data}
# The run's folder, on the SuperLink. Default: a new one in ~/flowerbed-runs.
out = ""
# Carry on the run in `out`.
resume = false
# As `flowerbed run --set`, such as "strategy.name=fedasync; stop.updates=20".
set = ""
"""


def build_app(experiment: Experiment, *, out: Path | str, say: Say = say_nothing) -> int:
    """Check the experiment, write the app into the new folder `out`, and count its nodes."""
    out = Path(out).expanduser().absolute()
    check_unused(out)
    if not re.fullmatch("[A-Za-z][A-Za-z0-9-]{0,31}", out.name):
        raise InputError(
            f"Flower refuses an app in a folder named {out.name[:80]!r}. Use up to 32 letters, "
            "digits and hyphens, with a letter first."
        )
    experiment = with_frozen_code(with_earlier_task(experiment))  # nodes lack the earlier model
    nodes = len(preflight(experiment, FlowerNodes(), Narrator(say), False).created.devices)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        draft = Path(scratch, out.name)
        _write(experiment, nodes, draft)
        _check_carried(experiment, draft)
        if out.exists():
            out.rmdir()
        shutil.move(draft, out)
    return nodes


def _write(experiment: Experiment, nodes: int, folder: Path) -> None:
    package = folder / PACKAGE
    package.mkdir(parents=True)
    required = [r for own in snapshots_of(experiment).values() for r in own.manifest.requirements]
    project = _PROJECT.format(
        name=folder.name.lower(),
        nodes=nodes,
        last=nodes - 1,
        version=__version__,
        package=PACKAGE,
        dependencies=json.dumps([each for each in required if not each.startswith(f"{WHEELS}/")]),
        data=json.dumps(str(experiment.task.data or ""), ensure_ascii=False),
    )
    task = experiment.task.model_copy(update={"data": None})
    texts = {
        folder / "pyproject.toml": project,
        package / "__init__.py": "",
        package / "server_app.py": _SERVER,
        package / "client_app.py": _CLIENT,
        package / EXPERIMENT: experiment_yaml(experiment.model_copy(update={"task": task})),
    }
    for file, text in texts.items():
        file.write_text(text, "utf-8")
    keep_code(experiment, package)


def _check_carried(experiment: Experiment, folder: Path) -> None:
    try:
        carried = flower.app_files(folder)
    except Exception as error:  # Flower's checks raise many kinds
        raise InputError(f"Flower would refuse the app: {' '.join(str(error).split())}") from error
    for own in snapshots_of(experiment).values():
        for file in own.files:
            name = file.rpartition("/")[2]
            is_test = name.startswith("test_") or name.endswith("_test.py")
            needed = not (is_test or file.startswith(f"{WHEELS}/"))
            if needed and f"{PACKAGE}/{own.reference}/{file}" not in carried:
                raise InputError(
                    f"Flower does not send files such as {file}, which {own.manifest.entry} has "
                    "beside it. Move it to a package that the nodes install."
                )
