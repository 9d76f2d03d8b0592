import io
import time

import pytest
from rich.console import Console

from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.protocol.measures import Reason
from flowerbed_server.cli.views import live
from flowerbed_server.cli.views.live_table import draw
from flowerbed_server.cli.views.summary import print_summary
from flowerbed_server.runs.caveats import ending_line
from flowerbed_server.runs.progress import fraction_done, waiting_line
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.tally import Tally
from flowerbed_server.wording import clock, epsilon_text
from tests.server.coordinator.test_faults import outage
from tests.support import histories as made
from tests.support.toy import ToyDevices, ToyRuntime, start

TERMS = "(δ = 1e-05, rdp, per record, server not trusted, conditional)"


def screen(file=None, *, terminal=False):
    return Console(
        file=file or io.StringIO(),
        width=80,
        height=24,
        force_terminal=terminal,
        force_interactive=terminal,
        _environ={"TERM": "xterm"},
    )


def tally_of(history):
    stream = iter(history)
    tally = Tally.from_first(stream)
    for event in stream:
        tally.add(event)
    return tally


def table_of(history):
    console, tally = screen(), tally_of(history)
    console.print(draw(tally, tally.seconds, 80, 24))
    return [line.split() for line in console.file.getvalue().splitlines()]


def test_a_row_holds_every_figure_in_80_columns():
    name, total = "hummingboard-on-the-top-shelf", made.spent(600, "fast", 6000)
    rows = table_of(
        [
            *made.opening([name, "fast"]),
            made.assigned(0, name),
            made.received(600, "fast", 560, peak_rss_bytes=512 * 10**6),
            *(total, made.closed(600, 1, fast=12), made.evaluated(600, 1, fast=(4, 0))),
            made.dropped(7300, "fast", Reason.OUT_OF_MEMORY, detail="killed " * 50),
        ]
    )
    assert "1% 2:01:40 round 1 updates 1/100 accuracy 100.0%" in " ".join(rows[0])
    assert rows[2][1:3] == ["training", "2:01:40"]
    spent = epsilon_text(total.epsilon)
    assert " ".join(rows[3]) == f"fast waiting 1 560 s 12.0 100.0% {spent} 512 MB 1"
    assert " ".join(rows[4]) == f"Highest ε {spent} {TERMS}"
    assert "fast dropped out (out of memory): killed" in " ".join(rows[5])
    assert rows[6:] == [["Waiting", "for", name]]


def test_hundreds_of_devices_fit_the_screen_with_the_absent_ones_first():
    history = [*list(made.long_run(300, 200))[:-1], made.dropped(99, "board-250")]
    rows = table_of(history)
    assert len(rows) <= 24
    assert rows[2][:2] == ["board-250", "offline"]
    assert any("Of all, 299 online" in " ".join(row) for row in rows)


def test_it_says_who_is_waited_for():
    opening = made.opening()
    assert waiting_line(tally_of(opening[:2])).startswith("Waiting for fast to join, for up to ")
    assert waiting_line(tally_of(opening[:4])) == "Waiting for fast to load data"
    busy = [*opening, made.assigned(0, "slow"), made.assigned(0, "fast")]
    assert waiting_line(tally_of(busy)) is None
    assert waiting_line(tally_of([*busy, made.received(1, "fast")])) == "Waiting for slow"
    gone = [made.dropped(1, "slow"), made.dropped(1, "fast")]
    assert waiting_line(tally_of([*busy, *gone])).startswith("Waiting for slow, fast to rejoin, ")


def test_the_deadline_that_is_shown_is_when_the_run_stops(tmp_path):
    runtime = ToyRuntime(ToyDevices("a"), script=outage("a", 2.5))
    result = start(tmp_path, runtime, stop={"rounds": 9}, timeouts={"rejoin": 20, "empty": 480})
    line = waiting_line(tally_of(result.events[:-1]))
    assert line.endswith(f"clock shows {clock(result.events[-1].at)} (timeouts.empty)")


@pytest.mark.parametrize(
    ("stop", "fraction"),
    [({"rounds": 4}, 0.25), ({"updates": 5, "time": 100}, 0.4), ({"accuracy": 0.8}, 0.5)],
)
def test_progress_is_towards_the_nearest_stop_condition(stop, fraction):
    work = [made.closed(10, 1, fast=0, slow=0), made.evaluated(10, 1, fast=(2, 3))]
    assert fraction_done(tally_of([*made.opening(settings={"stop": stop}), *work]), 10) == fraction


@pytest.mark.parametrize("terminal", [False, True])
def test_labels_and_problems_are_shown_and_text_cannot_steer_the_terminal(terminal):
    console, nasty = screen(terminal=terminal), "[/bold]\x1b]0;title\x07.wav is silent"
    with live.live_view(console) as observe:
        for event in made.opening(emulated=True, data_problems=(nasty,)):
            observe(event)
        observe(made.dropped(3, "slow", Reason.CRASH, detail=nasty))
    shown = console.file.getvalue()
    assert "Emulated." in shown
    assert "slow dropped out (crash): [/bold]" in shown
    assert shown.count(".wav is silent") >= 2
    assert "\x1b]" not in shown
    assert ("\x1b[" in shown) == terminal


def test_plain_lines_are_few_however_many_the_events():
    console = screen()
    with live.live_view(console) as observe:
        for event in made.long_run(updates=2000):
            observe(event)
    lines = console.file.getvalue().splitlines()
    assert len(lines) < 150
    assert "updates 2000/100" in lines[-1]
    assert TERMS in lines[-1]


def test_plain_lines_say_who_is_missing_while_nothing_happens(monkeypatch):
    monkeypatch.setattr(live, "PROGRESS_SECONDS", 0.01)
    console, deadline = screen(), time.monotonic() + 60
    with live.live_view(console) as observe:
        observe(made.created())
        while "Waiting for slow, fast to join" not in console.file.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_closed_pipe_does_not_end_the_run():
    class Closed(io.StringIO):
        tried = False

        def write(self, text):
            self.tried = True
            raise BrokenPipeError

    pipe = Closed()
    with live.live_view(screen(pipe)) as observe:
        observe(made.created())
    assert pipe.tried


def test_the_closing_summary_states_terms_labels_and_losses(tmp_path):
    total, console = made.spent(1, "fast", 6, confirmed=False), screen()
    history = [
        *made.opening(emulated=True),
        total,
        made.discarded(1, "too_stale", "fast", "slow"),
        made.dropped(1, "slow"),
        made.ended(2, "stopped"),
    ]
    print_summary(summarise(history), tmp_path / "my run", console)
    shown = console.file.getvalue()
    assert f"Highest ε: {epsilon_text(total.epsilon)}* {TERMS}" in shown
    for text in (
        "no complete score",
        "* An upper bound",
        "1 link lost",
        "2 too stale",
        "Emulated.",
    ):
        assert text in shown
    assert f"Results: {tmp_path}/my run" in shown


@pytest.mark.parametrize("terminal", [False, True])
def test_conditions_warnings_and_the_split_are_said_at_both_ends_of_a_run(tmp_path, terminal):
    condition = EpsilonCondition(
        kind="classes", description="its labels", setting="s", remedy="List them."
    )
    fields = {"conditions": (condition,), "warnings": ("δ is large.",)}
    history = [
        *made.opening(evaluation_split="validation", **fields),
        *(made.closed(1, 1, fast=0), made.evaluated(1, 1, fast=(3, 1)), made.ended(2)),
    ]
    start, end = screen(terminal=terminal), screen()
    with live.live_view(start) as observe:
        for event in history:
            observe(event)
    print_summary(summarise(history), tmp_path, end)
    for text in (start.file.getvalue(), end.file.getvalue(), ending_line(summarise(history))):
        shown = " ".join(text.split())
        assert "its labels" in shown and "List them." in shown and "Warning: δ is large." in shown
        assert "validation accuracy 75.0%" in shown.lower() and TERMS in shown


def test_a_narrow_table_keeps_all_of_epsilons_terms():
    console, tally = screen(), tally_of(made.opening())
    console.print(draw(tally, 0, 40, 24))
    assert TERMS in " ".join(console.file.getvalue().split())


def test_a_board_that_never_joined_has_no_accuracy_and_no_count_of_drops(tmp_path):
    history = [event for event in made.opening() if getattr(event, "device", "") != "slow"]
    history += [made.closed(1, 1, fast=0), made.evaluated(1, 1, fast=(1, 1), slow=(3, 1))]
    console = screen()
    print_summary(summarise([*history, made.ended(2)]), tmp_path, console)
    closing = [line.split() for line in console.file.getvalue().splitlines()]
    for rows in (table_of(history), closing):
        (row,) = (row for row in rows if row[:1] == ["slow"])
        assert "75.0%" not in row and row[-1] == "–"
    assert ["Never", "joined:", "slow."] in closing
