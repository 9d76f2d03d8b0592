"""What a Flower app's summary.json and messages.csv hold beyond any other run's summary."""

from collections.abc import Iterable, Iterator

from pydantic import ConfigDict

from flowerbed.experiment.flower_app import Scalar
from flowerbed.protocol.measures import DeviceInfo, Transfer, Work
from flowerbed_server.events import Event, MessageAnswered
from flowerbed_server.runs.history import History
from flowerbed_server.runs.summary import DeviceSummary, Summary

MESSAGES = "messages.csv"

WORK_COLUMNS = {"work_seconds" if name == "seconds" else name: name for name in Work.model_fields}
TRANSFER_COLUMNS = {
    "transfer_seconds" if name == "seconds" else name: name for name in Transfer.model_fields
}

_WITH_INFINITY = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="strings")  # which TOML has


class AppDevice(DeviceSummary):
    model_config = _WITH_INFINITY

    partition_id: int
    node_config: dict[str, Scalar]
    shaping: str | None
    info: DeviceInfo | None
    replies: int  # to messages of any type, without an error
    errors: int


class AppSummary(Summary):
    model_config = _WITH_INFINITY

    app: str
    code: str  # the id of the copy in own/
    run_config: dict[str, Scalar]
    devices: tuple[AppDevice, ...]


def app_summary(history: History) -> AppSummary:
    summary, tally = history.summary, history.tally
    app = tally.created.experiment.app
    assert app is not None
    devices = [
        AppDevice(
            **dict(device),
            partition_id=place,
            node_config=tally.created.node_config(place),
            shaping=(own := tally.devices[device.name]).participant.shaping,
            info=own.info,
            replies=own.replies,
            errors=own.errors,
        )
        for place, device in enumerate(summary.devices)
    ]
    facts = {"app": app.id, "code": app.folder.name, "run_config": app.run_config}
    return AppSummary.model_validate({**dict(summary), **facts, "devices": devices})


def message_rows(events: Iterable[Event]) -> Iterator[dict[str, object]]:
    for each in (event for event in events if isinstance(event, MessageAnswered)):
        yield {
            "device": each.device,
            "type": each.message_type,
            "sent_at": each.sent_at,
            "answered_at": each.at,
            "failed": str(each.failed),
            **{column: getattr(each.work, name, None) for column, name in WORK_COLUMNS.items()},
            **{column: getattr(each.transfer, name) for column, name in TRANSFER_COLUMNS.items()},
            "rounds_before": each.version,
            "secure_stage": each.secure_stage,
            **{f"metrics.{name}": value for name, value in each.metrics.items()},
        }
