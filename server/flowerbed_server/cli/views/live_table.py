"""Draws the live table: a row a device, as many as the terminal has room for."""

import textwrap

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from flowerbed_server.cli.views.summary import score_heading
from flowerbed_server.cli.views.tables import plain_table
from flowerbed_server.runs import progress
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.tally import DeviceTally, Tally
from flowerbed_server.wording import (
    ABSENT,
    clock,
    counted,
    duration,
    epsilon_text,
    number,
    size,
)

_DROPOUTS_SHOWN = 3
_BAR_WIDTH = 14


def draw(tally: Tally, seconds: float, width: int, height: int) -> RenderableType:
    fraction = progress.fraction_done(tally, seconds)
    filled = int(fraction * _BAR_WIDTH)
    bar = Text.assemble(("━" * filled, "green"), ("─" * (_BAR_WIDTH - filled), "dim"))
    above = [
        Text.assemble(bar, f" {int(fraction * 100)}%  ", progress.progress_line(tally, seconds))
    ]
    below: list[Text] = []
    if privacy := progress.privacy_line(tally):
        # Wrapped, since an ε must not lose its terms.
        below += map(Text, textwrap.wrap(privacy[0].upper() + privacy[1:], max(width, 1)))
    for dropout in list(tally.recent_dropouts)[-_DROPOUTS_SHOWN:]:
        below.append(Text(f"{clock(dropout.at)} {progress.dropout_line(dropout)}", "yellow"))
    below.append(Text(progress.waiting_line(tally) or "", "cyan"))

    devices = list(tally.devices.values())
    room = max(2, height - len(above) - len(below) - 3)
    if len(devices) > room:
        below.insert(0, Text(_left_out(devices, len(devices) - room + 1), "dim"))
        devices = sorted(devices, key=_urgency)[: room - 1]
    for line in (*above, *below):
        line.truncate(width, overflow="ellipsis")
    return Group(*above, _table(devices, tally, seconds, width), *below)


def _urgency(device: DeviceTally) -> tuple[int, float]:
    """Put first the devices that are gone, then those that have trained longest."""
    if device.retired:
        return 3, 0
    if not (device.online and device.prepared):
        return 0, 0
    return (1, device.assignment.at) if device.assignment else (2, 0)


def _left_out(devices: list[DeviceTally], hidden: int) -> str:
    online = sum(device.online for device in devices)
    training = sum(device.online and device.assignment is not None for device in devices)
    return f"… {counted(hidden, 'more device')}. Of all, {online} online and {training} training."


def _table(devices: list[DeviceTally], tally: Tally, seconds: float, width: int) -> Table:
    private = tally.created.experiment.privacy is not None
    score = score_heading(tally.created.metric, tally.created.evaluation_split)
    widths = {"Updates": 7, "Train": 7, "Stale": 5, score: 6, "ε": 6, "RAM": 7, "Drops": 5}
    if not private:
        del widths["ε"]
    rows: list[list[str | Text]] = []
    for device in devices:
        doing = Text(*progress.device_state(device, tally, seconds))
        rows.append([device.name, doing, *_figures(device, tally, private)])
    table = plain_table(["Device", "State", *widths], rows, gap=1)
    # Fixed widths keep the columns still while the figures change.
    name, state, *figures = table.columns
    name.no_wrap, name.overflow, name.max_width = True, "ellipsis", max(8, width - 68)
    state.justify, state.width = "left", 17
    for column, least in zip(figures, widths.values(), strict=True):
        column.min_width = least
    return table


def _figures(device: DeviceTally, tally: Tally, private: bool) -> list[str]:
    rss_bytes = device.resources.agent_rss_bytes if device.resources else None
    has_joined = device.info is not None
    return [
        str(device.updates),
        duration(device.mean("train_seconds")),
        number(device.staleness.value),
        score_text(tally.created.metric, tally.latest_score_of(device) if has_joined else None),
        *([epsilon_text(device.spent.epsilon if device.spent else 0)] if private else []),
        size(rss_bytes or device.peak_rss_bytes),
        str(device.dropouts.total()) if has_joined else ABSENT,
    ]
