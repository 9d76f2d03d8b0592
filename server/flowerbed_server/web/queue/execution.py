"""Carries out a job's work through the API, from wherever an earlier attempt left it."""

import time
from contextlib import chdir
from pathlib import Path

from flowerbed.experiment.settings import Experiment
from flowerbed_server.api.needed_boards import boards_to_run
from flowerbed_server.api.resuming.settings import with_overrides
from flowerbed_server.api.running import resume_run, run_experiment
from flowerbed_server.api.sweeps.cell import has_begun
from flowerbed_server.api.sweeps.ending import sweep_ending
from flowerbed_server.api.sweeps.running import resume_sweep, run_sweep
from flowerbed_server.api.sweeps.sweep import Sweep
from flowerbed_server.events import RunCreated, Status
from flowerbed_server.runs.caveats import ending_line
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.sweep_record import is_sweep_folder, read_record
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.checking import UPLOADS
from flowerbed_server.web.queue.jobs import Job
from flowerbed_server.web.queue.screening import Screen
from flowerbed_server.web.queue.submission import demo_clips
from flowerbed_server.web.queue.work import work_of
from flowerbed_server.web.users import find_user


class _Execution:
    def __init__(self, lab: Lab, job: Job) -> None:
        self._lab, self._job = lab, job
        self._out, self._inventory = lab.runs / job.run, lab.inventory_for(job.on)
        # Rights, folders and links may all have changed while it waited.
        self._screen = Screen(lab, find_user(lab, job.owner), job.folder(lab) / UPLOADS)
        if job.code:
            self._screen.code("The job holds code")

    def experiment(self, experiment: Experiment) -> tuple[Status, str]:
        out, overrides = self._out, self._job.overrides
        begun = has_begun(out)
        if begun and isinstance(created := next(read_events(out)), RunCreated):
            experiment = created.experiment
        if not experiment.app:
            self._screen.data(experiment := with_overrides(experiment, overrides))
        if begun:
            summary = resume_run(out, overrides=overrides, inventory=self._inventory, say=print)
        else:
            data = experiment.task.data
            summary = run_experiment(
                experiment,
                out=out,
                on=self._job.on,
                inventory=self._inventory,
                say=print,
                synthetic_data=bool(data and data.is_relative_to(demo_clips(self._lab))),
            )
        return summary.status, ending_line(summary)

    def sweep(self, sweep: Sweep) -> tuple[Status, str]:
        out = self._out
        for condition in sweep.conditions:
            self._screen.data(condition.experiments[0])
        if is_sweep_folder(out) and read_record(out).cells:
            record = resume_sweep(out, inventory=self._inventory, say=print)
        else:
            if not is_sweep_folder(out):  # what a kill left before the record was written
                for litter in (*out.glob("sweep.lock"), *out.glob(".*.tmp")):
                    litter.unlink()
            record = run_sweep(
                sweep, out=out, on=self._job.on, inventory=self._inventory, say=print
            )
        status, lines = sweep_ending(record, out)
        return status, " ".join(lines)


def boards_of(lab: Lab, job: Job) -> tuple[str, ...]:
    """Return those that it needs now: `devices` may count boards, and the inventory may change."""
    work = work_of(lab, job)
    if work.experiment and has_begun(lab.runs / job.run):
        return job.boards
    wanted = [experiment.devices for experiment in work.experiments]
    return tuple(boards_to_run(lab.inventory_for(job.on), wanted)[1])


def execute(lab: Lab, job: Job) -> tuple[Status, str]:
    print(
        f"{time.strftime('%Y-%m-%d %H:%M:%S')}: starting {job.title}, in {Path('runs', job.run)}."
    )
    work, execution = work_of(lab, job), _Execution(lab, job)
    with chdir(work.app_start or "."):
        if work.sweep:
            return execution.sweep(work.sweep)
        return execution.experiment(work.experiments[0])
