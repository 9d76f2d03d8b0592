"""Starts each job when its turn comes, and carries on with those whose process is gone.

A job is marked as running while its lock is held, and its process inherits that lock. So a running
job with a free lock has no process, whether that, the service or the computer died.
"""

import fcntl
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from flowerbed_server.fleet import locks
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.web.board_watch import BoardWatch
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue import jobs, processes
from flowerbed_server.web.queue.checking import CHECK_SECONDS
from flowerbed_server.web.queue.jobs import Job

MAX_CRASHES = 3
STOP_SECONDS = 600  # a run scores its model and writes its report first
SILENCE_SECONDS = 600

# A board's name has no space.
_COMPUTER = "the lab's computer"
_PORT = "the fleet's port"


class Scheduler:
    """Only one may work on a lab at a time."""

    def __init__(self, lab: Lab, boards: BoardWatch) -> None:
        self._lab, self._boards, self._began = lab, boards, time.time()
        self._children: list[subprocess.Popen[bytes]] = []
        self._seen_alive: set[int] = set()
        self._promises: dict[int, ExitStack] = {}
        self._remove_abandoned_submissions()

    def turn(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]
        for job in jobs.active_jobs(self._lab):
            if job.state == "running":
                self._mind(job)
        active = jobs.active_jobs(self._lab)
        workspace = self._lab.workspace if any(job.boards for job in active) else None
        self._promise(active, workspace)
        taken = locks.holders_by_board(workspace) if workspace else {}
        for job, reason in waits(active, taken, self._silent(active)):
            if reason is None:
                self._start(job)
            elif reason != job.message:
                with jobs.changing(self._lab, job.id) as change:
                    if change.job.state == "queued":
                        change.set(message=reason)

    def close(self) -> None:
        self._promise([], None)

    def _silent(self, active: Sequence[Job]) -> dict[str, float]:
        """Return the boards that may be about to answer, and until when jobs wait for each.

        After a power cut, boards and Wi-Fi come back later than this computer. Without the wait,
        one job after another would fail for want of devices.
        """
        fleet = self._boards.latest
        heard = {each.board: each.seen_at for each in fleet.healths if each.state == "unreachable"}
        if fleet.polled_at is None:
            heard = {board: None for job in active for board in job.boards}
        ends = {board: (at or self._began) + SILENCE_SECONDS for board, at in heard.items()}
        return {board: end for board, end in ends.items() if end > time.time()}

    def _start(self, job: Job) -> None:
        with self._locking(job) as lock:
            if lock is None:  # its last process is still on its way out
                return
            with jobs.changing(self._lab, job.id) as change:
                if (change.job.state, change.job.order) != ("queued", job.order):
                    return
                change.set(state="running", message="", started=job.started or datetime.now(UTC))
            self._seen_alive.add(job.id)
            self._children.append(
                processes.start(
                    "runner", self._lab, job.folder(self._lab), job.id, lock, descriptors=[lock]
                )
            )

    def _mind(self, job: Job) -> None:
        folder = job.folder(self._lab)
        with self._locking(job) as lock:
            if lock is None:
                self._seen_alive.add(job.id)
                if (
                    job.stop_requested
                    and time.time() > job.stop_requested.timestamp() + STOP_SECONDS
                ):
                    processes.kill_all(folder)
                return
            processes.kill_all(folder)
            with jobs.changing(self._lab, job.id) as change:
                if change.job.state != "running":
                    return
                # One that was already dead when the service started went down with the computer.
                change.set(crashes=job.crashes + (job.id in self._seen_alive))
                if change.job.crashes >= MAX_CRASHES and not change.job.stop_requested:
                    change.end(
                        "failed",
                        f"Its process was killed {MAX_CRASHES} times. If memory ran out, free "
                        "some, and resume the job.",
                    )
                else:
                    change.interrupted(self._lab)

    @contextmanager
    def _locking(self, job: Job) -> Iterator[int | None]:
        """Yield the lock's descriptor, or None. Closing it leaves a child's copy locked."""
        job.folder(self._lab).mkdir(parents=True, exist_ok=True)
        with (job.folder(self._lab) / "job.lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock = file.fileno()
            except BlockingIOError:
                lock = None
            yield lock

    def _promise(self, active: Sequence[Job], workspace: Workspace | None) -> None:
        """Each board is promised to the first job that needs it, and to the one after that."""
        wanted: dict[int, Job] = {}
        needs: list[str] = []
        for job in active:
            if any(needs.count(board) < 2 for board in job.boards):
                wanted[job.id] = job
                needs += job.boards
        for number, job in wanted.items():
            if workspace and number not in self._promises:
                stack = ExitStack()
                stack.enter_context(locks.promising(workspace, job.boards, job.title))
                self._promises[number] = stack
        for number in self._promises.keys() - wanted.keys():
            self._promises.pop(number).close()

    def _remove_abandoned_submissions(self) -> None:
        kept = jobs.input_folders(self._lab)
        for folder in self._lab.state.glob("jobs/*"):
            if folder.name not in kept and time.time() > folder.stat().st_mtime + 3 * CHECK_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def waits(
    active: Sequence[Job], taken: Mapping[str, str], silent: Mapping[str, float]
) -> Iterator[tuple[Job, str | None]]:
    """Yield each queued job with what it waits for. None passes a job that needs the same thing."""
    reasons = {board: f"in use by {holder}" for board, holder in taken.items()}
    for board, end in silent.items():
        until = time.strftime("%H:%M", time.localtime(end))
        reasons.setdefault(board, f"not answering. The wait ends by {until}")
    for job in active:
        needs = [*job.boards, *[_PORT] * (not locks.RUNS_SHARE_THE_PORT)]
        needs = needs if job.boards else [_COMPUTER]
        busy = next((need for need in needs if need in reasons), None)
        if job.state == "queued":
            yield job, busy and f"Waiting for {busy}, which is {reasons[busy]}."
        verb = "promised to" if busy and job.state == "queued" else "in use by"
        for need in needs:
            reasons.setdefault(need, f"{verb} {job.title}")
