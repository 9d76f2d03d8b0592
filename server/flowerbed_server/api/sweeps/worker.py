"""A process that runs the cells named on its standard input, and stops when that closes."""

import logging
import os
import queue
import signal
import sys
import threading

from flowerbed.protocol.flower import quiet_flower
from flowerbed_server.api.sweeps.cell import run_cell
from flowerbed_server.api.sweeps.cluster.visit import run_on_node
from flowerbed_server.api.sweeps.jobs import CellJob


def main() -> None:
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a task's prints are not results
    job_pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())  # nor are jobs for its children
    jobs: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(job_pipe, jobs), daemon=True).start()
    while line := jobs.get():
        job = CellJob.model_validate_json(line)
        with quiet_flower(logging.WARNING):  # or an app's rounds would bury the sweep's lines
            result = run_on_node(job, job.away) if job.away else run_cell(job)
        try:
            print(result.model_dump_json(), file=results, flush=True)
        except BrokenPipeError:  # the sweep was killed, and the run is stored
            os._exit(1)


def _listen(descriptor: int, jobs: queue.SimpleQueue[str | None]) -> None:
    with os.fdopen(descriptor, encoding="utf-8") as lines:
        for line in lines:
            jobs.put(line)
    jobs.put(None)
    os.kill(os.getpid(), signal.SIGTERM)  # a run takes this as a request to stop cleanly


if __name__ == "__main__":
    main()
