import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowerbed.errors import FlowerbedError
from flowerbed.privacy import ledger_log
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.ledger_log import LedgerDamagedError
from flowerbed.privacy.releases import Release

CHARGED = 1 + 2 + 3


def charge(folder, steps=1):
    release = Release(sample_rate=0.1, noise_multiplier=1, steps=steps)
    Ledger(folder).charge("run", release, budget=None, accountant="rdp")


def spent(folder):
    return sum(release.steps for release in Ledger(folder).releases("run"))


def filled(folder):
    for steps in (1, 2, 3):
        charge(folder, steps)
    return folder


def sealed(body):
    return b"%08x %s\n" % (zlib.crc32(body), body)


def assert_damaged(folder):
    before = {file: file.read_bytes() for file in folder.parent.rglob("*") if file.is_file()}
    for use in (spent, charge):
        with pytest.raises(LedgerDamagedError, match="privacy ledger"):
            use(folder)
    assert {f: f.read_bytes() for f in folder.parent.rglob("*") if f.is_file()} == before


@pytest.fixture
def folder(tmp_path):
    return filled(tmp_path / "ledger")


@pytest.mark.parametrize("name", ["charges.log", "head"])
def test_every_flipped_bit_and_every_truncation_is_damage(folder, name):
    sound = (folder / name).read_bytes()
    flips = (
        sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :]
        for at, bit in itertools.product(range(len(sound)), range(8))
    )
    with (folder / name).open("r+b", buffering=0) as file:
        for content in itertools.chain(flips, (sound[:end] for end in range(len(sound)))):
            os.pwrite(file.fileno(), content, 0)
            file.truncate(len(content))
            with pytest.raises(LedgerDamagedError):
                spent(folder)


@pytest.mark.parametrize("kept", [(1, 2), (0, 2), (0, 1), (1, 0, 2), (0, 0, 1, 2), ()])
def test_removed_and_reordered_lines_are_damage(folder, kept):
    lines = (folder / "charges.log").read_bytes().splitlines(keepends=True)
    (folder / "charges.log").write_bytes(b"".join(lines[index] for index in kept))
    assert_damaged(folder)


@pytest.mark.parametrize("names", [["head"], ["charges.log"], ["head", "charges.log"]])
def test_deleted_files_are_damage(folder, names):
    for name in names:
        (folder / name).unlink()
    assert_damaged(folder)


def test_a_deleted_folder_is_damage(folder):
    shutil.rmtree(folder)
    assert_damaged(folder)


def test_a_newer_format_is_refused_by_name(folder):
    (folder / "head").write_bytes(sealed(b'{"format":3}'))
    with pytest.raises(LedgerDamagedError, match="has format 3"):
        spent(folder)


def test_a_write_torn_at_any_byte_is_dropped_and_then_overwritten(folder):
    head, log = (folder / "head").read_bytes(), (folder / "charges.log").read_bytes()
    line = log.splitlines(keepends=True)[-1]
    for torn in [*(line[:end] for end in range(len(line))), bytes(50) + line[50:]]:
        (folder / "head").write_bytes(head)
        (folder / "charges.log").write_bytes(log + torn)
        assert spent(folder) == CHARGED
        charge(folder, 10)
        assert spent(folder) == CHARGED + 10


def test_an_old_head_hides_no_charge(folder):
    head = (folder / "head").read_bytes()
    filled(folder)
    (folder / "head").write_bytes(head)
    assert spent(folder) == 2 * CHARGED


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = filled(tmp_path_factory.mktemp("fuzz") / "ledger")
    return folder, {file: file.read_bytes() for file in folder.iterdir()}


JUNK = st.binary(max_size=200) | st.sampled_from(
    [sealed(body) for body in (b"[]", b"null", b'{"format":1}', b'{"run":"run"}', b"[" * 1500)]
)


@given(st.sampled_from(["head", "charges.log"]), st.integers(0, 500), st.integers(0, 500), JUNK)
def test_no_edit_lowers_the_count_or_crashes_the_parser(sound_files, name, start, cut, junk):
    folder, files = sound_files
    sound = files[folder / name]
    for edited in (sound[:start] + junk + sound[start + cut :], sound + junk, junk):
        for file, content in (files | {folder / name: edited}).items():
            file.write_bytes(content)
        with contextlib.suppress(LedgerDamagedError):
            assert spent(folder) >= CHARGED


def test_a_full_disk_stops_the_charge_and_leaves_the_ledger_sound(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(FlowerbedError, match="No space left"):
            charge(folder)
    charge(folder)
    assert spent(folder) >= CHARGED + 1


def test_the_wait_for_another_holder_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(ledger_log, "LOCK_WAIT_SECONDS", 0.05)
    with (
        ledger_log.open_ledger_log(folder, writing=True),
        pytest.raises(FlowerbedError, match="holds"),
    ):
        charge(folder)


CHARGER = """
import os, signal, sys
from pathlib import Path
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.releases import Release

def charge(folder):
    release = Release(sample_rate=0.1, noise_multiplier=1, steps=1)
    Ledger(folder).charge("run", release, budget=None, accountant="rdp")
    os.write(1, folder.parent.name.encode() + b"\\n")
"""

KILLED_AT_EACH_CALL = """
def die_at(call):
    def hook(frame, event, function):
        nonlocal call
        if event == "c_return" and function.__name__ in CHANGES and (call := call - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(hook)

CHANGES = {"mkdir", "open", "write", "flush", "fsync", "truncate", "replace"}
for call in range(200):
    if not os.fork():
        die_at(call)
        for _ in range(2):
            charge(Path(sys.argv[1], str(call), "ledger"))
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


def test_a_kill_after_any_file_operation_loses_no_acknowledged_charge(tmp_path):
    command = [sys.executable, "-c", CHARGER + KILLED_AT_EACH_CALL, tmp_path]
    acknowledged = subprocess.check_output(command, text=True, timeout=200).split()
    states = list(tmp_path.iterdir())
    assert 30 < len(states) < 200
    for state in states:
        before = spent(state / "ledger")
        assert 0 <= before - acknowledged.count(state.name) <= 1
        charge(state / "ledger")
        assert spent(state / "ledger") == before + 1
        assert {file.name for file in (state / "ledger").iterdir()} == {"head", "charges.log"}


def test_kills_at_random_moments_never_under_count(tmp_path):
    folder, acknowledged, moments = tmp_path / "ledger", 0, random.Random(5)
    command = [sys.executable, "-c", CHARGER + "while True: charge(Path(sys.argv[1]))", folder]
    for kills in range(1, 6):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as charger:
            assert charger.stdout.readline()
            time.sleep(moments.uniform(0, 0.05))
            charger.send_signal(signal.SIGKILL)
            acknowledged += 1 + len(charger.stdout.readlines())
        assert acknowledged <= spent(folder) <= acknowledged + kills
