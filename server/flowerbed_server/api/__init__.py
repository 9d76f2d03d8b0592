"""Run experiments from Python. The names in `__all__` are the public ones.

Each is imported when it is first used, so that reading a run does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowerbed.errors import FlowerbedError as FlowerbedError
    from flowerbed.errors import InputError as InputError
    from flowerbed.experiment.loading import load_experiment as load_experiment
    from flowerbed.experiment.settings import Experiment as Experiment
    from flowerbed.inference.prediction import Prediction as Prediction
    from flowerbed_server.api.app_runs.running import run_app as run_app
    from flowerbed_server.api.apps.building import build_app as build_app
    from flowerbed_server.api.plans.planning import plan_experiment as plan_experiment
    from flowerbed_server.api.plans.values import Plan as Plan
    from flowerbed_server.api.plans.values import SweepPlan as SweepPlan
    from flowerbed_server.api.results import export_results as export_results
    from flowerbed_server.api.results import load_results as load_results
    from flowerbed_server.api.results import write_report as write_report
    from flowerbed_server.api.running import resume_run as resume_run
    from flowerbed_server.api.running import run_experiment as run_experiment
    from flowerbed_server.api.saved_runs import Run as Run
    from flowerbed_server.api.saved_runs import load_run as load_run
    from flowerbed_server.api.sweeps.grid import load_sweep as load_sweep
    from flowerbed_server.api.sweeps.planning import plan_sweep as plan_sweep
    from flowerbed_server.api.sweeps.running import resume_sweep as resume_sweep
    from flowerbed_server.api.sweeps.running import run_sweep as run_sweep
    from flowerbed_server.api.sweeps.sweep import Sweep as Sweep
    from flowerbed_server.api.twins import Twin as Twin
    from flowerbed_server.api.twins import fit_twin as fit_twin
    from flowerbed_server.api.twins import write_twin as write_twin
    from flowerbed_server.events import Event as Event
    from flowerbed_server.runs.app_summary import AppSummary as AppSummary
    from flowerbed_server.runs.store import read_events as read_events
    from flowerbed_server.runs.summary import Summary as Summary
    from flowerbed_server.runs.sweep_record import SweepRecord as SweepRecord

_MODULES = {
    "AppSummary": "flowerbed_server.runs.app_summary",
    "Event": "flowerbed_server.events",
    "Experiment": "flowerbed.experiment.settings",
    "FlowerbedError": "flowerbed.errors",
    "InputError": "flowerbed.errors",
    "Plan": "flowerbed_server.api.plans.values",
    "Prediction": "flowerbed.inference.prediction",
    "Run": "flowerbed_server.api.saved_runs",
    "Summary": "flowerbed_server.runs.summary",
    "Sweep": "flowerbed_server.api.sweeps.sweep",
    "SweepPlan": "flowerbed_server.api.plans.values",
    "SweepRecord": "flowerbed_server.runs.sweep_record",
    "Twin": "flowerbed_server.api.twins",
    "build_app": "flowerbed_server.api.apps.building",
    "export_results": "flowerbed_server.api.results",
    "fit_twin": "flowerbed_server.api.twins",
    "load_experiment": "flowerbed.experiment.loading",
    "load_results": "flowerbed_server.api.results",
    "load_run": "flowerbed_server.api.saved_runs",
    "load_sweep": "flowerbed_server.api.sweeps.grid",
    "plan_experiment": "flowerbed_server.api.plans.planning",
    "plan_sweep": "flowerbed_server.api.sweeps.planning",
    "read_events": "flowerbed_server.runs.store",
    "resume_run": "flowerbed_server.api.running",
    "resume_sweep": "flowerbed_server.api.sweeps.running",
    "run_app": "flowerbed_server.api.app_runs.running",
    "run_experiment": "flowerbed_server.api.running",
    "run_sweep": "flowerbed_server.api.sweeps.running",
    "write_report": "flowerbed_server.api.results",
    "write_twin": "flowerbed_server.api.twins",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or mypy would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)
