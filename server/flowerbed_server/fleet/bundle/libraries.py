"""Packs what a user's code requires, beyond the runtime's pins, as a folder for PYTHONPATH."""

import hashlib
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from itertools import filterfalse
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from flowerbed.data.listing import file_digest
from flowerbed.data.records import Catalogue
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.code_sources import is_wheel_file
from flowerbed.files import user_cache
from flowerbed.own_code.snapshots import Snapshot
from flowerbed_server.fleet.bundle.archives import Archive, Member, pack
from flowerbed_server.fleet.bundle.cache import Say, build_folder, cached, note_built
from flowerbed_server.fleet.bundle.recipes import (
    MINIMUM_GLIBC,
    PYTHON,
    SITE_PACKAGES,
    Architecture,
    BundleRecipe,
    recipe_for,
)
from flowerbed_server.fleet.bundle.wheels import fetch_wheels, wheel_members

AGENTS_OWN = ("flowerbed", "flwr", "torch")
"""Never replaced: the worker runs on the first two, and other builds of torch fail on boards."""

_SECONDS = 600
_UV_COULD_NOT_FETCH = 2  # its exit status; 1 means that no versions fit


def board_requirements(catalogue: Catalogue | None) -> tuple[str, ...]:
    """Return what boards need to read these records, in the versions that read them here."""
    names = sorted(catalogue.libraries) if catalogue else ()
    return tuple(f"{name}=={metadata.version(name)}" for name in names)


def build_libraries(
    snapshot: Snapshot, architecture: Architecture, progress: Say
) -> Archive | None:
    """Return None if the runtime has it all. The same requirements need no network again."""
    runtime = recipe_for(architecture)
    pins = _by_name(runtime.wheels)
    wanted = [*_wheels_for(snapshot, architecture), *_beyond(snapshot, pins, progress)]
    if not wanted:
        return None
    marks = [file_digest(Path(each)) if is_wheel_file(each) else each for each in wanted]
    key = hashlib.sha256(repr([runtime.key, snapshot.manifest.kind, *marks]).encode()).hexdigest()
    folder = user_cache() / "bundles" / architecture
    receipt = folder / f"libraries-{key[:16]}.json"
    with build_folder(folder, progress) as scratch:
        if archive := cached(receipt):
            return archive
        progress(f"Fetching the requirements of {snapshot.manifest.entry} for {architecture}")
        chosen = _resolve(wanted, runtime, scratch, may_repin=snapshot.manifest.kind == "app")
        recipe = runtime.model_copy(update={"wheels": chosen, "hashes": {}})
        wheels = fetch_wheels(recipe, scratch / "wheels")
        try:
            archive = pack(_members(wheels), "libraries", scratch=scratch, into=folder)
        except zipfile.BadZipFile as error:
            raise InputError(f"A required wheel is damaged: {error}. Build it again.") from None
        note_built(receipt, archive)
        return archive


def _by_name(pins: Sequence[str]) -> dict[str, str]:
    return {canonicalize_name(pin.partition("==")[0]): pin.partition("==")[2] for pin in pins}


def _wheels_for(snapshot: Snapshot, architecture: Architecture) -> list[str]:
    """A mixed fleet lists one build of a package for each architecture."""
    wheels = [snapshot.folder / f for f in snapshot.manifest.requirements if is_wheel_file(f)]
    fitting = [
        wheel
        for wheel in wheels
        if wheel.stem.endswith("-any") or re.search(f"linux.*_{architecture}$", wheel.stem)
    ]
    for wheel in wheels:
        if not any(each.name.split("-")[0] == wheel.name.split("-")[0] for each in fitting):
            raise InputError(
                f"The requirements cannot be met on {architecture} boards: {wheel.name} is for "
                "another platform. List a build for theirs beside it."
            )
    return list(map(str, fitting))


def _beyond(snapshot: Snapshot, pins: Mapping[str, str], progress: Say) -> Iterator[str]:
    fixed = {**_torch_family(pins), "flwr": pins["flwr"], "torch": pins["torch"]}
    for text in filterfalse(is_wheel_file, snapshot.manifest.requirements):
        asked = Requirement(text)
        name: str = canonicalize_name(asked.name)
        if name in fixed and fixed[name] not in asked.specifier:
            progress(f"{text} is required, and boards run {name} {fixed[name]} in its place")
        held = name in pins and not (asked.extras or asked.url) and pins[name] in asked.specifier
        if name not in AGENTS_OWN and not held:
            yield text


def _torch_family(pins: Mapping[str, str]) -> dict[str, str]:
    """Each is compiled against one release of torch."""
    torch = Version(pins["torch"])
    build = f"+{torch.local}" if torch.local else ""
    return {"torchvision": f"0.{torch.minor + 15}.{torch.micro}{build}", "torchaudio": str(torch)}


def _resolve(
    wanted: Sequence[str], runtime: BundleRecipe, scratch: Path, *, may_repin: bool
) -> tuple[str, ...]:
    """A task keeps every pin, since DP-SGD runs on them. An app may bring other versions."""
    pins = _by_name(runtime.wheels)
    family = _torch_family(pins)
    plain = [pin for pin in runtime.wheels if not pin.startswith("torch")]
    lists = {
        "wanted": [Path(each).as_uri() if is_wheel_file(each) else each for each in wanted],
        "pins": plain,
        "chosen": plain,  # uv prefers what its output already holds
        "worker": [f"flwr=={pins['flwr']}", "pydantic>=2.9,<3", "pyyaml"],
        "family": [f"{name}=={version.partition('+')[0]}" for name, version in family.items()],
        "left-out": ["flowerbed", "torch", "uv"],
    }
    for name, lines in lists.items():
        (scratch / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    failure = _compile(runtime, scratch, "--constraints=pins.txt")
    if failure and may_repin:
        failure = _compile(runtime, scratch, "worker.txt")
    if failure:
        raise InputError(
            f"The requirements cannot be met on {runtime.architecture} boards: {failure} Each "
            f"needs a wheel for Python {PYTHON}. Loosen a version, or build one and give its path."
        )
    chosen = []
    for line in filter(None, (scratch / "chosen.txt").read_text("utf-8").splitlines()):
        name = canonicalize_name(Requirement(line).name)
        line = f"{name}=={family[name]}" if name in family else line
        if line != f"{name}=={pins.get(name)}":
            chosen.append(line)
    return tuple(chosen)


def _compile(runtime: BundleRecipe, scratch: Path, *more: str) -> str | None:
    """Return why no versions fit, if none do. pip would choose dependencies for the laptop."""
    platform = f"{runtime.architecture}-manylinux_{MINIMUM_GLIBC[0]}_{MINIMUM_GLIBC[1]}"
    command = [
        *(sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--color=never"),
        *("--no-header", "--no-annotate", "--only-binary=:all:", "--no-python-downloads"),
        *(f"--python={sys.executable}", f"--python-version={PYTHON}"),
        *(f"--python-platform={platform}", "--overrides=family.txt", "--excludes=left-out.txt"),
        *("--output-file=chosen.txt", "wanted.txt", *more),
    ]
    try:
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, encoding="utf-8", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"uv took over {_SECONDS // 60} minutes."
    else:
        words = [word for word in done.stderr.split() if word.isascii()]  # without its tree's lines
        cause = f"{' '.join(words)[:600].rstrip('.')}."
        if done.returncode != _UV_COULD_NOT_FETCH:
            return cause if done.returncode else None
    raise FlowerbedError(
        f"Could not look up the requirements for {runtime.architecture} boards: {cause} "
        "The first build needs the internet, or a mirror's address in UV_DEFAULT_INDEX."
    )


def _members(wheels: Sequence[Path]) -> Iterator[Member]:
    seen: set[str] = set()  # careless wheels share names such as tests/__init__.py
    for wheel in wheels:
        for member in wheel_members(wheel):
            if (name := member.name.removeprefix(f"{SITE_PACKAGES}/")) not in seen:
                seen.add(name)
                yield replace(member, name=name)
