"""Checks a board with a kernel of its own, under QEMU. It needs root, and is not part of CI."""

import argparse
import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import ExitStack, suppress

from filelock import FileLock

from tests.support.boards.commands import run
from tests.support.caches import lasting_cache
from tests.vm import containers, first_day, hardships, upgrading
from tests.vm.machine import emulator
from tests.vm.setting import Setting

# Each step, and the step whose saved board and laptop it starts from.
STEPS = {
    first_day.first_boot: None,
    first_day.provision: first_day.first_boot,
    first_day.private_run: first_day.provision,
    hardships.old_clock: first_day.private_run,
    hardships.power_cut: first_day.private_run,
    hardships.lost_access_point: first_day.private_run,
    hardships.delay: first_day.private_run,
    hardships.low_memory: first_day.private_run,
    hardships.sudo_password: first_day.private_run,
    hardships.reset: first_day.private_run,
    containers.cgroup_v2: first_day.first_boot,
    upgrading.old_release: None,
    upgrading.old_run: upgrading.old_release,
    upgrading.upgrade: upgrading.old_run,
    upgrading.cut_upgrade: upgrading.old_run,
}
NAMED = {step.__name__: step for step in STEPS}
DEFAULTS = {"amd64": list(STEPS), "arm64": list(STEPS)[:3]}
PROGRAMS = "mmdebstrap cpio mke2fs qemu-img prometheus promtool ssh-agent ip git"


def saved_folder(top, step):
    """Return where a step is saved: inside the one before it, whose card its own card builds on."""
    return (saved_folder(top, STEPS[step]) if STEPS[step] else top) / step.__name__


def is_saved(top, step):
    return (saved_folder(top, step) / "passed").exists()


def take(setting, top, step):
    folder, earlier = saved_folder(top, step), STEPS[step]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    setting.begin(folder, earlier and saved_folder(top, earlier))
    try:
        step(setting)
    except Exception:
        traceback.print_exc()
        setting.board.keep_journal()
        print(f"The board's console and journal, and the laptop's files, are in {folder}.")
        with suppress(Exception):  # the board may be off
            setting.save()
        return False
    if step in STEPS.values():
        setting.save()
        (folder / "passed").touch()
    return True


def check(architecture, steps):
    """Take the steps, and before each any that it needs and that is not saved. Say which passed."""
    top = lasting_cache() / "vm" / architecture
    top.mkdir(parents=True, exist_ok=True)
    passed = {}

    def attempt(step):
        earlier = STEPS[step]
        if earlier and earlier not in passed and not is_saved(top, earlier):
            attempt(earlier)
        if earlier and not is_saved(top, earlier):
            passed[step] = False
            print(f"NOT RUN {architecture} {step.__name__}: it needs {earlier.__name__}")
            return
        print(f"\n== {architecture} {step.__name__}: {step.__doc__}")
        began = time.monotonic()
        passed[step] = take(setting, top, step)
        verdict = "PASSED" if passed[step] else "FAILED"
        print(f"{verdict} {architecture} {step.__name__} in {time.monotonic() - began:.0f} s")

    with FileLock(top / "lock", timeout=0), ExitStack() as cleanup:
        setting = Setting(cleanup, architecture, top)
        for step in steps:
            attempt(step)
    return {f"{architecture} {step.__name__}": result for step, result in passed.items()}


def main():
    parser = argparse.ArgumentParser("python -m tests.vm", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(NAMED))
    parser.add_argument("--arch", choices=DEFAULTS, help="default: both")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(NAMED):
        parser.error(f"{unknown.pop()} is not a step. Choose from {', '.join(NAMED)}.")
    architectures = [options.arch] if options.arch else list(DEFAULTS)
    programs = [*PROGRAMS.split(), *map(emulator, architectures)]
    missing = [name for name in programs if not shutil.which(name)]
    if missing or os.geteuid():
        sys.exit(f"This needs {', '.join(missing) or 'root'}. See docs/how-to/virtual-machines.md.")
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    print("Flowerbed at", run(["git", "describe", "--always", "--dirty"]).stdout.strip())
    results = {}
    for architecture in architectures:
        chosen = [step for name, step in NAMED.items() if name in options.steps]
        results |= check(architecture, chosen or DEFAULTS[architecture])
    failed = [name for name, result in results.items() if not result]
    print(f"\n{len(results) - len(failed)} of {len(results)} steps passed.")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
