"""Assembles a bundle's two archives, and keeps them in the user's cache."""

import importlib.util
import time
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from flowerbed.errors import FlowerbedError
from flowerbed.files import user_cache
from flowerbed_server.fleet.bundle.archives import Archive, Member, bytes_member, content_id, pack
from flowerbed_server.fleet.bundle.bytecode import bytecode_members, find_compiler
from flowerbed_server.fleet.bundle.cache import Say, build_folder, cached, note_built
from flowerbed_server.fleet.bundle.interpreter import fetch_interpreter, package_members
from flowerbed_server.fleet.bundle.recipes import Architecture, BundleRecipe, recipe_for
from flowerbed_server.fleet.bundle.stripping import stripped
from flowerbed_server.fleet.bundle.wheels import fetch_wheels, wheel_members

_CODE_PACKAGES = ("flowerbed", "flowerbed_client")
_KEEP_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class Bundle:
    runtime: Archive  # Python and every dependency; start it as bin/python3
    code: Archive  # flowerbed/ and flowerbed_client/, for PYTHONPATH


def build_bundle(architecture: Architecture, progress: Say) -> Bundle:
    """Return the bundle for the installed code. With the runtime cached, it needs no network."""
    recipe = recipe_for(architecture)
    folder = user_cache() / "bundles" / architecture
    try:
        with build_folder(folder, progress) as scratch:
            runtime = _cached(recipe, folder, progress) or _build(recipe, folder, scratch, progress)
            code = pack(_code_members(), "code", scratch=scratch, into=folder)
            _forget_old(folder)
    except OSError as error:
        raise FlowerbedError(
            f"Could not build the bundle in {folder}: {error.strerror or error}. "
            "It needs 1.5 GB of free, writable space; XDG_CACHE_HOME moves it."
        ) from error
    return Bundle(runtime, code)


def code_id() -> str:
    """Return what `Bundle.code.id` would be, with no build, cache or network."""
    return content_id(_code_members())


def _receipt_path(recipe: BundleRecipe, folder: Path) -> Path:
    return folder / f"recipe-{recipe.key}.json"


def _cached(recipe: BundleRecipe, folder: Path, progress: Say) -> Archive | None:
    path = _receipt_path(recipe, folder)
    archive = cached(path)
    if path.exists() and not archive:
        progress(f"The cached {recipe.architecture} runtime is damaged; building it again")
    return archive


def _build(recipe: BundleRecipe, folder: Path, scratch: Path, progress: Say) -> Archive:
    progress(f"Fetching Python for {recipe.architecture}")
    packages = fetch_interpreter(recipe, scratch / "conda")
    compiler = find_compiler(scratch / "compiler")
    progress(f"Fetching {len(recipe.wheels)} wheels for {recipe.architecture}")
    wheels = fetch_wheels(recipe, scratch / "wheels")
    progress(f"Packing the {recipe.architecture} runtime")
    members = _runtime_members(recipe, packages, wheels, compiler)
    try:
        archive = pack(members, "runtime", scratch=scratch, into=folder)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise FlowerbedError(
            f"A downloaded wheel is damaged: {error}. Run 'pip cache purge' and try again."
        ) from error
    note_built(_receipt_path(recipe, folder), archive)
    return archive


def _runtime_members(
    recipe: BundleRecipe, packages: list[Path], wheels: list[Path], compiler: Path
) -> Iterator[Member]:
    contents = "".join(f"{path.name}\n" for path in packages + wheels)
    yield bytes_member("contents.txt", contents.encode())
    sources = {}
    installs = chain(map(package_members, packages), map(wheel_members, wheels))
    for member in chain.from_iterable(installs):
        if recipe.keeps(member.name):
            yield stripped(member)
            if recipe.compiles(member.name) and member.link is None:
                with member.open() as file:
                    sources[member.name] = file.read()
    yield from bytecode_members(compiler, sources)


def _code_members() -> Iterator[Member]:
    """Yield the installed packages' files: the same from a checkout as from a wheel."""
    for package in _CODE_PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise FlowerbedError(f"The package {package} is missing. Install Flowerbed again.")
        root = Path(spec.origin).parent
        # By content, since an installer may have left links into its own cache.
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            name = path.relative_to(root.parent)
            if not any(part.startswith((".", "__pycache__")) for part in name.parts):
                yield bytes_member(name.as_posix(), path.read_bytes())


def _forget_old(folder: Path) -> None:
    """Delete what no build has used for a month. Anything newer may be on its way to a board."""
    for path in (*folder.glob("*.tar.*"), *folder.glob("*.json")):
        if time.time() - path.stat().st_mtime > _KEEP_SECONDS:
            path.unlink()
