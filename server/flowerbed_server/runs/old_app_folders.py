"""Reads as events what release 0.1.0 kept of a Flower app's run: a summary and messages.csv."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from flowerbed.errors import InputError
from flowerbed.experiment.flower_app import AppSettings, Config
from flowerbed.experiment.settings import Experiment
from flowerbed.protocol.measures import DeviceInfo, Reason, Resources, Transfer, Work
from flowerbed_server import events
from flowerbed_server.runs.app_summary import MESSAGES, TRANSFER_COLUMNS, WORK_COLUMNS

_WARNING = (
    "Release 0.1.0 kept none of this app's metrics, and no times of rounds or dropouts. It counted "
    "each batch of train messages as a round, which is too many for SecAgg+ and for `server_fn`."
)


class _Device(BaseModel):
    name: str
    profile: str | None
    slowdown: float
    shaping: str | None
    info: DeviceInfo | None
    dropouts_by_reason: dict[Reason, int]
    peak_rss_bytes: int | None


class _Summary(BaseModel):
    format: Literal[1]
    kind: Literal["flower-app"]
    run_id: str
    name: str
    app: str
    code: str
    run_config: Config
    created: str
    status: events.Status
    reason: str
    runtime: str
    emulated: bool
    seconds: float
    rounds: int
    devices: tuple[_Device, ...]
    score_key: Literal["absent"] = "absent"  # a later summary has one, and belongs with its run.db


def old_app_events(folder: Path) -> list[events.Event]:
    try:
        old = _Summary.model_validate_json((folder / "summary.json").read_bytes())
        with (folder / MESSAGES).open(encoding="utf-8", newline="") as file:
            messages = [_message(row) for row in csv.DictReader(file)]
        return [*_opening(old, folder), *_course(old, messages)]
    except (OSError, ValueError, KeyError, csv.Error):
        raise InputError(
            f"{folder} lacks its run.db, or its summary.json or {MESSAGES} is damaged. Restore it "
            "from a backup."
        ) from None


def _message(row: dict[str, str]) -> events.MessageAnswered:
    work = {name: row.get(column) or None for column, name in WORK_COLUMNS.items()}
    transfer = {name: row.get(column) or None for column, name in TRANSFER_COLUMNS.items()}
    return events.MessageAnswered(
        at=float(row["answered_at"] or ""),
        device=row["device"],
        message_type=row["type"],
        version=0,
        sent_at=float(row["sent_at"]),
        failed=row["failed"] == "True",
        work=Work.model_validate(work) if work["seconds"] else None,
        transfer=Transfer.model_validate(transfer),
    )


def _opening(old: _Summary, folder: Path) -> Iterator[events.Event]:
    app = AppSettings(folder=folder / "own" / old.code, id=old.app, run_config=old.run_config)
    settings = {"name": old.name, "app": app.without_secrets(), "devices": len(old.devices)}
    kept = {"name", "profile", "slowdown", "shaping"}
    yield events.RunCreated(
        at=0.0,
        **old.model_dump(include={"run_id", "created", "runtime", "emulated"}),
        experiment=Experiment.model_validate(settings),
        devices=tuple(events.Participant(**each.model_dump(include=kept)) for each in old.devices),
        classes=(),
        data_fingerprint=None,
        evaluation_split="reported",
        environment={"flowerbed": "0.1.0"},
        warnings=(_WARNING,),
    )
    for device in old.devices:
        if device.info:
            yield events.DeviceJoined(at=0.0, device=device.name, info=device.info)
    yield events.TrainingBegan(at=0.0)


def _course(old: _Summary, messages: list[events.MessageAnswered]) -> Iterator[events.Event]:
    answered_at = dict.fromkeys((device.name for device in old.devices), 0.0)
    peaks, contributions, end = Counter[str](), [], old.seconds
    for number, message in enumerate(messages):
        name, key, idle_since = message.device, str(number), answered_at[message.device]
        yield message
        if message.is_update:
            yield events.TrainingAssigned(
                at=message.sent_at, device=name, instruction_id=key, version=0
            )
        if message.is_update and message.work:
            yield message.as_update(key, message.work, idle_since)
            contributions.append(
                events.Contribution(device=name, instruction_id=key, staleness=0, weight=None)
            )
        elif message.is_update:
            yield events.TrainingAbandoned(at=message.at, device=name, instruction_id=key)
        if message.work:
            answered_at[name] = message.at
            peaks[name] = max(peaks[name], message.work.peak_rss_bytes or 0)
    yield events.RoundClosed(at=end, version=old.rounds, contributions=tuple(contributions))
    for device in old.devices:
        for reason in Counter(device.dropouts_by_reason).elements():
            yield events.DeviceDropped(at=end, device=device.name, reason=reason)
        if (device.peak_rss_bytes or 0) > peaks[device.name]:  # it was in a sample
            resources = Resources(agent_rss_bytes=device.peak_rss_bytes)
            yield events.ResourcesSampled(at=end, device=device.name, resources=resources)
    yield events.RunEnded(at=end, status=old.status, reason=old.reason)
