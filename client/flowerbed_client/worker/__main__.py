"""The worker's process. Its argument is the descriptor of its socket to the supervisor."""

import contextlib
import ctypes
import logging
import os
import queue
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from flowerbed_client import cancellation
from flowerbed_client.logs import log_to_stderr, set_run, share_log
from flowerbed_client.worker import wire
from flowerbed_client.worker.failures import describe

_PR_SET_PDEATHSIG = 1

Inbox = queue.SimpleQueue[tuple[bytes, bytes]]
Handler = Callable[[bytes, bytes], tuple[bytes, bytes]]

log = logging.getLogger("flowerbed_client.worker")


def main() -> None:
    log_to_stderr()
    _be_expendable()
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    reader = channel.makefile("rb")
    setup = _read(reader)[0]
    assert isinstance(setup, wire.WorkerSetup)
    inbox: Inbox = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(reader, inbox), daemon=True).start()
    secrets = setup.device.holds_secrets
    share_log(setup.device.log_dir, reads_secrets=secrets)
    set_run(setup.run)
    try:
        from flowerbed_client.worker.hosting import Host  # slow, and may itself fail

        host = Host.of_worker(setup)
    except Exception as error:
        log.exception("The ClientApp '%s' does not load.", setup.code or setup.app)
        _write(channel, wire.pack(wire.Done(failure=describe(error, holds_secrets=secrets))))
        return
    _write(channel, wire.pack(wire.Done()))
    while True:
        _write(channel, _answer(host.handle, *inbox.get(), holds_secrets=secrets))


def _be_expendable() -> None:
    """On Linux, be the kernel's first choice when memory runs out, and die with the supervisor."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _listen(reader: BinaryIO, inbox: Inbox) -> None:
    """Read on while the app works, so as to hear a cancel, or that the supervisor is gone."""
    try:
        while True:
            packet, message, state = _read(reader)
            if isinstance(packet, wire.Stop):
                cancellation.requested.set()
            else:
                cancellation.requested.clear()
                inbox.put((message, state))
            del message, state
    finally:
        if os.getpgrp() == os.getpid():  # take along any process that the app started
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def _answer(handle: Handler, message: bytes, state: bytes, *, holds_secrets: bool) -> list[bytes]:
    user_before, system_before = _cpu_seconds()
    reply, failure, cancelled = b"", None, False
    try:
        reply, state = handle(message, state)
    except cancellation.CancelledError:
        cancelled = True
    except (Exception, SystemExit) as error:
        log.exception("The ClientApp failed.")
        failure = describe(error, holds_secrets=holds_secrets)
    user, system = _cpu_seconds()
    done = wire.Done(
        failure=failure,
        cancelled=cancelled,
        cpu_user_seconds=max(0, user - user_before),
        cpu_system_seconds=max(0, system - system_before),
    )
    return wire.pack(done, reply, state)


def _cpu_seconds() -> tuple[float, float]:
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return own.ru_utime + children.ru_utime, own.ru_stime + children.ru_stime


def _read(reader: BinaryIO) -> tuple[wire.Packet, bytes, bytes]:
    lengths = wire.LENGTHS.unpack(_read_exactly(reader, wire.LENGTHS.size))
    text, message, state = (_read_exactly(reader, length) for length in lengths)
    return wire.PACKET.validate_json(text), message, state


def _read_exactly(reader: BinaryIO, length: int) -> bytes:
    if len(data := reader.read(length)) < length:
        raise EOFError("the supervisor is gone")
    return data


def _write(channel: socket.socket, pieces: list[bytes]) -> None:
    for piece in pieces:
        channel.sendall(piece)


if __name__ == "__main__":
    main()
