#!/usr/bin/python
"""Shows a board's model, or switches to another once that has loaded and answered.

Each model has a folder with all that it needs. Replacing deployed.json is the switch.
"""

import json
import os
import secrets
import shutil
from pathlib import Path

from ansible.module_utils import flowerbed_firmware, flowerbed_hardware
from ansible.module_utils import flowerbed_layout as layout
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.flowerbed_archives import compile_python, extract
from ansible.module_utils.flowerbed_sandbox import attempt

ROOT = Path("/")
MODELS = layout.HOME / "models"
DEPLOYED = MODELS / "deployed.json"
COMMAND = Path("/usr/local/bin/flowerbed-predict")
UPLOADS = layout.HOME / "uploads"
NONE = {"format": 1, "current": None, "previous": None}


def read_deployed():
    deployed = layout.read_json(DEPLOYED) if DEPLOYED.exists() else NONE
    if not isinstance(deployed, dict) or deployed.get("format") != NONE["format"]:
        raise layout.BoardError(
            "Its record of models is damaged, or from a newer Flowerbed. Run 'flowerbed fleet "
            "deploy --remove', then deploy again."
        )
    return deployed


def can_predict():
    code = (layout.read_json(layout.CURRENT) or {}).get("code")
    return (layout.HOME / f"code/{code}/flowerbed_client/model_trial.py").exists()


def held_libraries():
    """By id: those of a run's code, and those of the models."""
    found = [*layout.LIBRARIES.glob("[!.]*"), *MODELS.glob("[!.]*/libraries/*")]
    return {path.name: path for path in found}


def assemble(module, plan, folder):
    """Weights and libraries that the board holds are hard links, which outlast their source."""
    model, *libraries = plan["archives"]
    extract(module, UPLOADS / Path(model["file"]).name, model["sha256"], folder)
    shutil.chown(folder, "root", layout.USER)
    folder.chmod(0o750)  # while it may hold the user's sample
    target = folder / "libraries" / (plan["libraries"] or "")
    for archive in libraries:
        extract(module, UPLOADS / Path(archive["file"]).name, archive["sha256"], target)
    compile_python(folder, folder)
    if plan["libraries"] and not libraries:
        link_tree(held_libraries()[plan["libraries"]], target)
    if plan["weights"]:
        link_tree(layout.SHARDS / plan["weights"] / "data/encoders", folder / "encoders")


def link_tree(source, target):
    shutil.copytree(source, target, symlinks=True, copy_function=os.link)


def tried(folder, trial):
    """Return what deployed.json says of a model, if it gives the laptop's answers."""
    threads = layout.read_json(layout.SETTINGS)["device"].get("threads")
    python = layout.runtime_python()
    passed, said = attempt(
        layout.read_text(layout.UNIT),
        f"{python} -s -P -m flowerbed_client.model_trial {folder} {folder / trial}",
        f"Environment=OMP_NUM_THREADS={threads}\n" if threads else "",
    )
    if not passed:
        raise layout.BoardError(
            f"The model failed its trial, so nothing was changed: {said.rstrip('.')}. If the "
            "board's code differs from the laptop's, run 'flowerbed fleet provision'."
        )
    description = layout.read_json(folder / "deployment.json")
    return {"description": description, "latency": json.loads(said), "sensors": sensors()}


def sensors():
    """Return the fields of flowerbed.throttling.Throttling."""
    seen = flowerbed_hardware.describe(ROOT, flowerbed_firmware.throttle_flags(ROOT))
    alike = {key: seen[key] for key in ("voltage_alarm", "temperature_celsius", "kernel_cooling")}
    return {"model": seen["model"] or "", "firmware_flags": seen["throttle_flags"], **alike}


def deploy(module, deployed):
    draft, folder = MODELS / ".new", MODELS / secrets.token_hex(8)
    assemble(module, module.params["plan"], draft)
    sample = draft / "sample"
    current = {**tried(draft, sample.name if sample.exists() else "trial"), "folder": folder.name}
    shutil.rmtree(sample, ignore_errors=True)
    draft.chmod(0o755)
    draft.rename(folder)
    before = deployed["current"]
    is_same = before and before["description"]["id"] == current["description"]["id"]
    return {**NONE, "current": current, "previous": deployed["previous"] if is_same else before}


def roll_back(deployed):
    if not (previous := deployed["previous"]):
        raise layout.BoardError("It has no earlier model to return to. Deploy the run you want.")
    return {**NONE, "current": {**previous, **tried(MODELS / previous["folder"], "trial")}}


def switch(deployed, command):
    COMMAND.parent.mkdir(parents=True, exist_ok=True)
    layout.replace_text(COMMAND, f"{command}\n", mode=0o755)
    layout.run("sync", "--file-system", MODELS, seconds=3600)
    layout.replace_text(DEPLOYED, json.dumps(deployed))
    layout.run("sync", MODELS)  # before the folders that the old record names are deleted


def prune():
    """Leave only what deployed.json names, and no upload, which may hold the user's sample."""
    for upload in UPLOADS.glob("model-*"):
        upload.unlink()
    deployed = read_deployed()
    kept = {slot["folder"] for slot in (deployed["current"], deployed["previous"]) if slot}
    for folder in [path for path in MODELS.glob("*") if path.is_dir() and path.name not in kept]:
        shutil.rmtree(folder.rename(MODELS / f".old-{secrets.token_hex(8)}"))


def change(module, step):
    """Return whether there was anything to do."""
    if step == "remove":
        had_one = DEPLOYED.exists()
        for file in (DEPLOYED, COMMAND):
            file.unlink(missing_ok=True)
        prune()
        return had_one
    if not can_predict():
        raise layout.BoardError("It has no agent, or an old one. Run 'flowerbed fleet provision'.")
    before = read_deployed()
    try:
        after = deploy(module, before) if step == "deploy" else roll_back(before)
        switch(after, module.params["command"])
    finally:
        for archive in module.params["plan"].get("archives", ()):
            (UPLOADS / Path(archive["file"]).name).unlink(missing_ok=True)
        prune()
    return True


def main():
    module = AnsibleModule(
        {
            "board": {"type": "str", "required": True},
            "step": {"required": True, "choices": ["show", "deploy", "rollback", "remove"]},
            "plan": {"type": "dict", "default": {}},
            "command": {"type": "str"},
        }
    )
    step = module.params["step"]
    with layout.reporting(module) if step == "show" else layout.changing(module):
        layout.check_name(module.params["board"])
        changed = step != "show" and change(module, step)
        holdings = {
            "deployed": read_deployed(),
            "can_predict": can_predict(),
            "architecture": flowerbed_hardware.userland(ROOT),
            "libraries": sorted(held_libraries()),
            "shards": layout.finished_names(layout.SHARDS),
        }
    module.exit_json(changed=changed, holdings=holdings)


if __name__ == "__main__":
    main()
