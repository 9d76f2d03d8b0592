"""Tries a user's task on its data before a run begins."""

import numpy as np

from flowerbed.data.packed_records import contents_of
from flowerbed.data.records import Catalogue
from flowerbed.errors import InputError
from flowerbed.own_code.importing import blamed
from flowerbed.own_code.methods import refuse_ignored_methods
from flowerbed.tasks.examples import read_targets
from flowerbed.tasks.own import OwnFiles, OwnTables

_TRIAL_RECORDS = 4


def check_model(task: OwnFiles | OwnTables, catalogue: Catalogue) -> None:
    """Try a few records, so that a mistake shows before any device starts."""
    import torch

    from flowerbed.tasks.objective_checks import check_objective

    _check_methods(task)
    every, root = catalogue.records, catalogue.root
    records = [every[n * len(every) // _TRIAL_RECORDS] for n in range(_TRIAL_RECORDS)]
    if isinstance(task, OwnTables):
        features = [task.row_features(row) for row in contents_of(root, records)]
    else:
        features = [task.features(root / record.path) for record in records]
    inputs = torch.from_numpy(np.stack(features))
    if task.objective.kind == "values":
        if isinstance(task, OwnFiles):  # a table's were all read with its rows
            read_targets(task, root, list(catalogue.all_records()))
        targets = torch.from_numpy(read_targets(task, root, records))
    elif task.objective.kind == "classes":
        targets = torch.tensor([record.label for record in records])
    else:
        targets = inputs.clone()
    with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(task.has("loss")):
        torch.manual_seed(0)
        model = task.build_model().eval()
        with blamed(task.snapshot, f"The model fails on {task.name}'s features", InputError):
            outputs = model(inputs)
        check_objective(task.objective, outputs, targets, "the data's records")


def _check_methods(task: OwnFiles | OwnTables) -> None:
    """Only for a new run, so that a model which an earlier release saved still loads."""
    refuse_ignored_methods(type(task.own), task.base, task.snapshot)
    pairs = {
        "targets": ("target_names = ('age',)", task.objective.kind == "values"),
        "metrics": ("metric_goals = {'recall': 'max'}", bool(task.objective.own_metrics)),
    }
    for method, (example, is_declared) in pairs.items():
        if task.has(method) != is_declared:
            raise InputError(
                f"{task.name} needs both a {method} method and a line such as {example}, or "
                "neither. Add the one that is missing."
            )
