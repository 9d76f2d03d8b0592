"""The process that checks one submission as a run would check it, or plans it."""

import shutil
from contextlib import chdir
from pathlib import Path

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed.files import locked
from flowerbed.tasks.speech.synthetic import write_speech_clips
from flowerbed_server.api.app_runs.preflight import app_preflight
from flowerbed_server.api.app_runs.project import app_experiment
from flowerbed_server.api.demo import SYNTHETIC_CLIPS
from flowerbed_server.api.places import Sim, find_place
from flowerbed_server.api.plans.planning import Planner
from flowerbed_server.api.preflight import preflight
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.api.sweeps.checks import check_cells, with_fixed_partition
from flowerbed_server.api.sweeps.grid import is_sweep_file, load_sweep
from flowerbed_server.api.sweeps.planning import check_sweep_caps, sweep_plan
from flowerbed_server.api.sweeps.sweep import Sweep
from flowerbed_server.fleet.budgets.location import check_location
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.narration import Narrator
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue import checking
from flowerbed_server.web.queue.caps import keep_check, work_ahead
from flowerbed_server.web.queue.checking import CheckRequest, Planned, Verdict
from flowerbed_server.web.queue.processes import end_with_parent, lab_and_words
from flowerbed_server.web.queue.screening import Screen
from flowerbed_server.web.queue.submission import demo_clips
from flowerbed_server.web.queue.work import WORK, Work
from flowerbed_server.web.refusals import ForbiddenError


class _Checker:
    def __init__(self, lab: Lab, folder: Path) -> None:
        request = CheckRequest.model_validate_json((folder / checking.REQUEST).read_bytes())
        self._lab, self._folder, self._plans = lab, folder, request.plans
        self._given, self._on = request.submission, request.submission.on
        self._file = self._given.path or folder
        self._screen = Screen(lab, request.user, folder / checking.UPLOADS)
        self._inventory = lab.inventory_for(self._on)

    def check(self) -> Planned:
        if self._inventory and not self._plans:
            check_location(Workspace.find(self._inventory))
        work = self._load_app() if self._file.name == "pyproject.toml" else self._load()
        work = work.with_code_kept(self._folder)
        if all(each.app for each in work.experiments):
            work = work.model_copy(update={"app_start": self._given.start or self._file.parent})
            checked = self._apps(work)
        else:
            checked = self._experiments(work)
        (self._folder / WORK).write_text(work.model_dump_json(), "utf-8")
        return checked.model_copy(update={"code": self._screen.found_code})

    def _apps(self, work: Work) -> Planned:
        """There is no plan, since only an app's own code knows what it will do."""
        place, warnings = find_place(self._on, self._inventory), list[str]()
        runs = [app_preflight(each, place, warnings.append).created for each in work.experiments]
        devices = dict.fromkeys(device.name for run in runs for device in run.devices)
        return Planned(
            kind="sweep" if work.sweep else "app",
            name=(work.sweep or work.experiments[0]).name,
            boards=tuple(devices) if place.workspace else (),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _experiments(self, work: Work) -> Planned:
        place = find_place(self._on, self._inventory)
        narrator, cache, warnings = Narrator(print), PreflightCache(), list[str]()
        devices = [d.name for each in work.experiments for d in place.choose(each)]
        if work.sweep:
            sweep = with_fixed_partition(work.sweep, place, narrator, cache)
            check_cells(sweep, place, narrator, cache)
        else:
            warnings += preflight(work.experiments[0], place, narrator, False).created.warnings
        # No profile describes a local agent.
        planner = Planner(place if place.workspace else Sim(), ahead=work_ahead(self._lab))
        if not self._plans:  # a plan has the same warnings
            warnings += self._check_caps(planner, sweep if work.sweep else work.experiments[0])
        checked = Planned(
            kind="sweep" if work.sweep else "experiment",
            name=(work.sweep or work.experiments[0]).name,
            boards=tuple(dict.fromkeys(devices)) if place.workspace else (),
            warnings=tuple(warnings),
        )
        if self._plans:
            plan = (
                sweep_plan(planner, work.sweep) if work.sweep else planner.plan(work.experiments[0])
            )
            checked = checked.model_copy(update={"plan": plan.model_dump(mode="json")})
        return checked

    def _check_caps(self, planner: Planner, work: Sweep | Experiment) -> tuple[str, ...]:
        caps = (
            check_sweep_caps(planner, work) if isinstance(work, Sweep) else planner.check_caps(work)
        )
        if caps.blocked:
            raise InputError(f"Not one update fits. {caps.warnings[0]}")
        keep_check(self._folder, caps)
        return caps.warnings

    def _load_app(self) -> Work:
        self._screen.code("A Flower app is code")
        given, folder = self._given, self._file.parent
        self._screen.overrides(given.overrides, given.start or folder)
        with chdir(given.start or folder):
            configs = (given.run_config, given.node_config)
            return Work(experiment=app_experiment(folder, given.devices, *configs, given.overrides))

    def _load(self) -> Work:
        given, start = self._given, self._given.start or self._file.parent
        if given.devices or given.run_config or given.node_config:
            raise InputError("--devices and the configs are for a Flower app's folder. Use --set.")
        self._screen.file(self._file, given.overrides)
        self._screen.overrides(given.overrides, start)
        with chdir(start):
            if is_sweep_file(self._file):
                work = Work(sweep=load_sweep(self._file, given.overrides))
            else:
                work = Work(experiment=load_experiment(self._file, given.overrides))
        for experiment in work.experiments:
            self._screen.experiment(experiment, self._on)
            if (data := experiment.task.data) and data.is_relative_to(demo_clips(self._lab)):
                if work.sweep:
                    raise InputError("A sweep cannot mark its data as synthetic. Use a data set.")
                self._write_demo_clips()
        return work

    def _write_demo_clips(self) -> None:
        clips = demo_clips(self._lab)
        with locked(clips.with_suffix(".lock"), seconds=600):
            if not clips.exists():
                shutil.rmtree(draft := clips.with_suffix(".new"), ignore_errors=True)
                write_speech_clips(draft, clips=SYNTHETIC_CLIPS, seed=0)
                draft.rename(clips)


def judge(lab: Lab, folder: Path) -> None:
    try:
        verdict = Verdict(outcome=_Checker(lab, folder).check())
    except Exception as error:
        known = isinstance(error, FlowerbedError)
        message = str(error) if known else f"{type(error).__name__}: {error}"
        verdict = Verdict(
            outcome="forbidden" if isinstance(error, ForbiddenError) else "invalid",
            message=message[:5000].encode(errors="replace").decode(),
        )
    (folder / checking.VERDICT).write_text(verdict.model_dump_json(), "utf-8")


if __name__ == "__main__":
    end_with_parent()
    _lab, _words = lab_and_words()
    judge(_lab, Path(_words[0]))
