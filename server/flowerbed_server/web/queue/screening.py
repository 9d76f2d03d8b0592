"""Keeps a submission to its user's rights: no code without that right, data from listed folders.

Loading a file already reads the files that it names, and may import code. So settings are screened
as they were written, and again once loaded. Text is refused unless it is a plain word or its key is
known here, so a new setting that names a path or code is closed until it is added.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowerbed.data.listing import MAX_ENTRIES
from flowerbed.errors import InputError
from flowerbed.experiment.documents import read_yaml
from flowerbed.experiment.loading import parse_override
from flowerbed.experiment.paths import located
from flowerbed.experiment.settings import Experiment
from flowerbed_server.web.folders import listed_folders
from flowerbed_server.web.lab import OWNER, Lab
from flowerbed_server.web.queue.submission import demo_clips
from flowerbed_server.web.refusals import ForbiddenError
from flowerbed_server.web.users import User

MAX_LOCAL_DEVICES = 32  # each is two processes on the lab's computer
MANIFEST_KEYS = ("task.manifest", "task.manifest.file")

_PLAIN_WORD = re.compile(r"([\w +-]|(?<=\d)[.:,%]|\.(?=\d))*")
_FLOWER_STRATEGY = re.compile(r"flwr\.serverapp\.strategy:\w+")
_CODE_KEY = re.compile(r"(.*\.)?(code|requirements)")
_FREE_TEXT_KEY = re.compile(
    r"""name | devices | folds | select\.within | strategy\.personal_layers
    | task\.((classes|categories)(\..*)? | pattern | missing | delimiter | decimal | \w+_columns?)
    | task\.manifest\.(path|label|group|split) | task\.partition\.\w+_speakers
    | analysis\.(compare | (names|plots)\..+)
    | faults\.(scheduled\.device|random\.devices)
    | simulation\.(pace_changes\.device | profiles\..+\.(board|engine))""",
    re.VERBOSE,
)


class Screen:
    def __init__(self, lab: Lab, user: User, uploads: Path) -> None:
        self.found_code = False
        self._user, self._uploads = user, uploads.resolve()
        self._listed = listed_folders(lab)
        self._data_folders = [*self._listed, demo_clips(lab)]
        self._runs = lab.runs.resolve()
        self._is_confined = user.name != OWNER
        self._walked: set[Path] = set()

    def file(self, file: Path, overrides: Sequence[str] = ()) -> None:
        """Data that an override replaces is not read, unless a manifest is looked for in it."""
        settings = list(self._written_in(file))
        changes = [parse_override(override) for override in overrides]
        keys = [key for key, _, _ in settings]
        keys += [key for dotted, given in changes for key, _ in leaves(given, dotted)]
        is_replaced = "task.data" in dict(changes) and not any("manifest" in key for key in keys)
        for key, value, start in settings:
            if not (is_replaced and key in ("task.data", "base.task.data")):
                self._setting(key, value, start)

    def overrides(self, overrides: Sequence[str], start: Path) -> None:
        for dotted, given in map(parse_override, overrides):
            for key, value in leaves(given, dotted):
                self._setting(key, value, start)

    def experiment(self, experiment: Experiment, on: str) -> None:
        for key, value in leaves(experiment.model_dump(mode="json")):
            self._setting(key, value, experiment.task.data or self._uploads)
        devices = experiment.devices or 0
        count = devices if isinstance(devices, int) else len(devices)
        if on == "local" and count > MAX_LOCAL_DEVICES and not self._user.code:
            raise ForbiddenError(
                f"A job on local may have {MAX_LOCAL_DEVICES} devices. Lower 'devices', or use sim."
            )

    def data(self, experiment: Experiment) -> None:
        """Screen only what may have changed since the job was submitted: folders, and links."""
        task = experiment.task.model_dump(mode="json", include={"data", "manifest"})
        for key, value in leaves(task, "task"):
            if key in ("task.data", *MANIFEST_KEYS):
                self._setting(key, value, experiment.task.data or self._uploads)

    def code(self, what: str) -> None:
        self.found_code = True
        if not self._user.code:
            raise ForbiddenError(
                f"{what}, and {self._user.name} may not submit code. Use what is built in, or ask "
                "an admin for that right."
            )

    def _written_in(
        self, file: Path, *, is_base: bool = False
    ) -> Iterator[tuple[str, object, Path]]:
        """Yield each setting of the file and its base, with the folder where its paths begin."""
        for key, value in leaves(read_yaml(file)):
            yield key, value, file.parent
            if key == "base" and isinstance(value, str) and not is_base:
                self._setting(key, value, file.parent)  # before it is read
                yield from self._written_in(located(value, file.parent, key), is_base=True)

    def _setting(self, written_key: str, value: object, start: Path) -> None:
        key = setting_of(written_key)
        if value is None:
            return
        if not isinstance(value, str | int | float):  # bytes would pass for a path
            self.code(f"{key[:100]} may name code or a file")
        elif key.partition(".")[0] == "app":
            self.code("A Flower app is code")
        elif key == "task.data":
            self._data(str(value), start)
        elif key == "start_from":
            self._earlier_run(str(value), start)
        elif key == "base":
            self._inside(key, str(value), start, [self._uploads])
        elif key in ("simulation.profiles", *MANIFEST_KEYS):
            self._side_file(key, str(value), start)
        elif isinstance(value, str) and not _is_harmless(key, value):
            self.code(f"{key[:100]} ({value[:100]!r}) may name code or a file")

    def _side_file(self, key: str, path: str, start: Path) -> None:
        # A manifest's path may begin in the data instead, so it must lead down from either.
        if self._is_confined and key != "simulation.profiles" and ".." in path.split("/"):
            raise ForbiddenError(f"{key} cannot hold '..' in a job. Give the file's full path.")
        self._inside(key, path, start, [self._uploads, *self._data_folders])

    def _earlier_run(self, path: str, start: Path) -> None:
        found = _resolved(path, start, "start_from")
        remedy = f"Give the full path of a run in {self._runs}."
        if found.is_relative_to(self._uploads):
            raise InputError(f"start_from names a run on the lab's computer. {remedy}")
        if self._is_confined and not _lies_in(found, [self._runs, *self._listed]):
            raise ForbiddenError(
                f"start_from: {self._user.name} may not read {path[:200]!r}. {remedy}"
            )

    def _data(self, path: str, start: Path) -> None:
        found = _resolved(path, start, "task.data")
        if found.is_relative_to(self._uploads):
            listed = f" {self._choices()}" if self._is_confined else ""
            raise InputError(f"Give task.data as a full path on the lab's computer.{listed}")
        self._inside("task.data", path, start, self._data_folders)
        if self._is_confined:
            self._refuse_links_that_leave(found)

    def _inside(self, key: str, path: str, start: Path, folders: Sequence[Path]) -> None:
        """The answer is the same whether the path exists or not."""
        if self._is_confined and not _lies_in(_resolved(path, start, key), folders):
            remedy = "Send it with the job." if key == "base" else self._choices()
            raise ForbiddenError(f"{key}: {self._user.name} may not read {path[:200]!r}. {remedy}")

    def _refuse_links_that_leave(self, data: Path) -> None:
        waiting, entries = [data], 0
        for folder in waiting:
            if folder in self._walked or not os.access(folder, os.R_OK) or not folder.is_dir():
                continue
            self._walked.add(folder)
            for entry in os.scandir(folder):
                if (entries := entries + 1) > 2 * MAX_ENTRIES:
                    raise InputError(f"{data} holds too many files. Give a data set's own folder.")
                if not (entry.is_symlink() or entry.is_dir()):
                    continue
                waiting.append(target := Path(os.path.realpath(entry)))
                if not _lies_in(target, self._data_folders):
                    raise ForbiddenError(
                        f"{entry.path!r} is a link that leaves the lab's data folders. Ask an "
                        "admin to remove it, or to list the folder that it leads to."
                    )

    def _choices(self) -> str:
        if not self._listed:
            return "The lab lists no data folders; an admin adds one with 'flowerbed folders add'."
        return f"The lab's data folders are: {', '.join(map(str, self._listed))}."


def setting_of(key: str) -> str:
    """Return the experiment's setting that a key of a sweep stands for."""
    return re.sub(r"^((base|grid)\.)+", "", key)


def _is_harmless(key: str, text: str) -> bool:
    if key in ("strategy", "strategy.name") and _FLOWER_STRATEGY.fullmatch(text):
        return True
    if key in ("task", "task.name", "strategy", "strategy.name") and ":" in text:
        return False
    is_plain = _PLAIN_WORD.fullmatch(text) and not _CODE_KEY.fullmatch(key)
    return bool(is_plain or _FREE_TEXT_KEY.fullmatch(key))


def leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield each single value with its dotted key. The items of a list share the list's key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def _resolved(path: str, start: Path, key: str) -> Path:
    return Path(os.path.realpath(located(path, start, key)))


def _lies_in(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
