#!/usr/bin/python
"""Says what a board lacks of the user's code, or makes that the only code that it has."""

import shutil
from pathlib import Path

from ansible.module_utils import flowerbed_layout as layout
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.flowerbed_archives import compile_python, extract
from ansible.module_utils.flowerbed_hardware import userland

OWN = layout.HOME / "own"
LIBRARIES = layout.LIBRARIES
LIBRARIES_KEPT = 3  # they are slow to send, and cannot be imported without code that links to them


def unpack(module, part, folder):
    """The folder appears whole or not at all, with the bytecode that the agent cannot write."""
    archive = layout.HOME / "uploads" / Path(part["file"]).name
    scratch = folder.with_name(".unpacking")
    try:
        extract(module, archive, part["sha256"], scratch)
        compile_python(scratch, folder)
        layout.run("sync", "--file-system", scratch, seconds=3600)
        scratch.chmod(0o755)
        scratch.rename(folder)
    finally:
        archive.unlink(missing_ok=True)
        shutil.rmtree(scratch, ignore_errors=True)


def remove(path):
    if path.is_symlink():
        path.unlink()
    else:
        shutil.rmtree(path if path.name.startswith(".") else path.rename(path.with_name(".old")))


def prune(kept, libraries):
    for folder in (OWN, LIBRARIES):
        shutil.rmtree(folder / ".old", ignore_errors=True)
    for path in set(OWN.iterdir()) - kept:
        remove(path)
    others = [LIBRARIES / name for name in layout.finished_names(LIBRARIES)]
    others.sort(key=lambda path: (path != libraries, -path.stat().st_mtime))
    for path in others[LIBRARIES_KEPT:]:
        remove(path)


def main():
    module = AnsibleModule(
        {
            "board": {"type": "str", "required": True},
            "source": {"type": "dict", "default": {}},
            "libraries": {"type": "dict", "default": {}},
            "switch": {"type": "bool", "default": False},
        }
    )
    architecture, source = userland(Path("/")), module.params["source"]
    libraries = module.params["libraries"].get(architecture)
    with layout.changing(module):
        layout.check_name(module.params["board"])
        if not source:
            module.exit_json(changed=False, architecture=architecture, files=[], current=True)
        code, link = OWN / source["id"], OWN / f"{source['id']}.libraries"
        target = LIBRARIES / libraries["id"] if libraries else None
        parts = {"libraries": (libraries, target), "source": (source, code)}
        lacking = [name for name, (part, folder) in parts.items() if part and not folder.is_dir()]
        kept = {code, link} if target else {code}
        current = not lacking and set(OWN.iterdir()) == kept
        current = current and (not target or link.resolve() == target.resolve())
        if module.params["switch"]:
            for name in lacking:
                unpack(module, *parts[name])
            link.unlink(missing_ok=True)
            if target:
                link.symlink_to(target)
                target.touch()
            prune(kept, target)
    files = [parts[name][0]["file"] for name in lacking]  # on the laptop
    module.exit_json(
        changed=module.params["switch"], architecture=architecture, files=files, current=current
    )


if __name__ == "__main__":
    main()
