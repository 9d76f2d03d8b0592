"""Made-up runs with chosen scores, and sweep folders of them, for tests of the analysis."""

import itertools
import random
import tempfile
from pathlib import Path

from flowerbed.experiment.loading import experiment_yaml
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.protocol.instructions import Score
from flowerbed.protocol.measures import DeviceInfo, Transfer
from flowerbed_server import events
from flowerbed_server.analysis.study import read_study
from flowerbed_server.lineage import EarlierRun, Guarantee
from flowerbed_server.reports.headline_tables import headline_tables
from flowerbed_server.reports.result_tables import result_tables
from flowerbed_server.runs.sweep_record import Cell, SweepRecord
from tests.support import histories as made

BOARD = DeviceInfo(board="Pi", memory_bytes=10**9, cpu_governor="ondemand", torch_version="2.9.1")


def scripted(percents, *, pace=10, every=1, lag=0, info=BOARD, status="finished", **given):
    """Return a run whose models score so, the untrained one first. `slow` scores `lag` lower.

    Each round has an update from `fast`, and every second one also from `slow`. `given` holds
    settings, and under `fields` those of RunCreated. Chance level is 10%.
    """
    fields = {"classes": tuple("abcdefghij"), **given.pop("fields", {})}
    history = made.opening(settings={"privacy": None, **given}, **fields)
    history += [events.DeviceJoined(at=0, device=name, info=info) for name in ("slow", "fast")]
    transfer = Transfer(seconds=0.5, round_trip_seconds=0.025, bytes_down=10**6, bytes_up=2 * 10**6)
    for version in range((len(percents) - 1) * every + 1):
        at, senders = version * pace, {"fast": 0} if version % 2 else {"fast": 0, "slow": 3}
        for name in senders if version else ():
            spent = made.spent(at, name, 6 * (version if name == "fast" else version // 2))
            epsilon = spent.epsilon if given.get("privacy") else None
            update = made.received(at, name, pace, epsilon=epsilon, peak_rss_bytes=4 * 10**8)
            history += [update.model_copy(update={"transfer": transfer}), spent]
        history += [made.closed(at, version, **senders)] if version else []
        if version % every == 0:
            right = percents[version // every]
            fast, slow = right + lag, right - lag
            scores = {"fast": (fast, 100 - fast), "slow": (slow, 100 - slow)}
            history += [made.evaluated(at, version, classes=len(fields["classes"]), **scores)]
    return [*history, made.ended(at, status)]


def continued(**epsilons):
    """Return the fields of RunCreated for a run that began from runs of these ids and ε."""
    terms = {"delta": 1e-5, "accountant": "rdp", "unit": "record", "noise": "local"}
    terms |= {"pooled": False, "conditions": ()}
    runs = tuple(
        EarlierRun(name=name, run_id=name, model=name, privacy=Guarantee(epsilon=spent, **terms))
        for name, spent in epsilons.items()
    )
    start = EpsilonCondition(kind="start_from", description=runs[-1].name, setting="", remedy="")
    return {"started_from": runs, "conditions": (start,)}


def sweep(folder, cells, choices=(), **analysis):
    """Each cell is a history and what sweep.json says of it. A lone RunCreated never began."""
    (folder / "experiments").mkdir(parents=True)
    entries = []
    for number, (history, noted) in enumerate(cells):
        entries.append(Cell(**{"folder": f"cells/c{number}", "status": "finished"} | noted))
        asked = experiment_yaml(history[0].experiment)
        (folder / "experiments" / f"c{number}.yaml").write_text(asked)
        if len(history) > 1:
            made.stored(folder / entries[-1].folder, history)
    runtime = cells[0][0][0].runtime
    record = SweepRecord(
        name="study",
        runtime=runtime,
        cooling_seconds=0,
        analysis=analysis,
        choices=choices,
        cells=entries,
    )
    (folder / "sweep.json").write_text(record.model_dump_json())
    return folder


def testbed(folder, noises=(0.5, 1), alphas=(0.4,), seeds=4, scores=12, **fields):
    """Return FedAvg against FedAsync, with a flagged, a failed, a stopped and a pending cell."""
    strategies = [{"name": "fedavg"}, *({"name": "fedasync", "alpha": alpha} for alpha in alphas)]
    chance, histories = random.Random(0), []
    for strategy, noise, seed in itertools.product(strategies, (None, *noises), range(seeds)):
        top, alpha = 50 - 6 * (noise or 0), strategy.get("alpha", 0)
        percents = [
            round(25 + top * (1 - 0.7**n) + chance.gauss(0, 1 + 5 * alpha)) for n in range(scores)
        ]
        pace = chance.uniform(45, 55) / (1 + 8 * alpha)
        privacy = noise and {"noise_multiplier": noise}
        settings = {"strategy": strategy, "privacy": privacy, "seed": seed, "fields": fields}
        histories.append(scripted(percents, pace=pace, lag=2, every=2 if alpha else 1, **settings))
    cells = [(history, {}) for history in histories]
    cells[0] = (histories[0], {"flags": ["throttled: slow"]})
    cells[-6] = (histories[-6][:1], {"status": "failed", "reason": "The disk is full."})
    cells[-2] = (histories[-2][:20], {"status": "stopped"})
    cells[-1] = (histories[-1][:1], {"status": "pending"})
    return sweep(folder, cells, target_accuracy=0.6)


def changed(history, kind, **fields):
    return [each.model_copy(update=fields) if each.kind == kind else each for each in history]


def study_of(folder, *histories, **wishes):
    folders = [made.stored(Path(tempfile.mkdtemp(dir=folder)), each) for each in histories]
    return read_study(folders, **wishes)


def table(study, key):
    """Return the table's rows by their names, each as its cells by their heading."""
    found = next(t for t in (*result_tables(study), *headline_tables(study)) if t.key == key)
    head = [f"{cell.text} {cell.below}".strip() for cell in found.head]
    return {
        " / ".join(cell.text for cell in row[: 1 + found.by_device]): {
            title: f"{cell.text} {cell.below}".strip()
            for title, cell in zip(head, row, strict=True)
        }
        for row in found.rows
    }


def many_classes(count):
    confusion = [[10 * (a == b) + (a * b % 37 == 1) for b in range(count)] for a in range(count)]
    confusion[7][3] = 9
    scores = {"fast": Score(confusion=confusion, loss_sum=1)}
    return [
        *made.opening(classes=[f"class {number}" for number in range(count)]),
        events.ModelEvaluated(at=0, version=0, model_at=0, scores=scores, complete=True),
        made.ended(0),
    ]
