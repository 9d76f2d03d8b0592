import csv
import json
import time
from datetime import UTC, datetime

import pytest

from flowerbed.errors import InputError
from flowerbed_server import events
from flowerbed_server.energy.attaching import attach_log
from flowerbed_server.energy.meter import Hints
from flowerbed_server.runs.store import open_store
from tests.support import histories
from tests.support.command import flowerbed

BEGAN = datetime(2027, 2, 1, 23, 59, 50, tzinfo=UTC).timestamp()  # so that it spans midnight
SECONDS = range(-5, 46)


def update(at, device, seconds, late=0):
    received = histories.received(at, device, seconds)
    return received.model_copy(update={"unix_seconds": BEGAN + at + late})


def stored(folder, *history):
    opening = histories.opening(["pi3b", "pi3b-plus"])
    return histories.stored(folder, [*opening, *history, histories.ended(40)])


@pytest.fixture
def run(tmp_path):
    return stored(tmp_path / "run", update(10, "pi3b", 10), update(35.5, "pi3b", 20))


def watts(second):
    return 2 + second / 10


def joules(start, end):
    return (end - start) * watts((start + end) / 2)


def clock(second, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(BEGAN + second, UTC).strftime(form)


def attach(run, heading, row, seconds=SECONDS, **hints):
    log = run.with_name("meter.csv")
    log.write_text("\n".join([heading, *(row(s, watts(s)) for s in seconds)]) + "\n")
    return attach_log(run, log, Hints(**hints))["run"]["pi3b"]


ONE, IN_UTC = {"device": "pi3b"}, {"device": "pi3b", "time_zone": "UTC"}
LOGS = [
    ("time,power (W)", lambda s, w: f"{clock(s)},{w}", ONE),
    ("ts,pi3b-plus_w,pi3b_mw", lambda s, w: f"{(BEGAN + s) * 1000:.0f},9,{w * 1000:.0f}", {}),
    ("time,device,watts", lambda s, w: f"{clock(s)},pi3b,{w}\n{clock(s)},fridge,80", {}),
    ("Time,Voltage(V),Current(mA)", lambda s, w: f"{clock(s)},5,{w * 200:.0f}", ONE),
    (
        "Meter 7\n\nDate;Time;Power [W];",
        lambda s, w: f"{clock(s, '%d/%m/%Y;%H:%M:%S')};{w:.2f};".replace(".", ","),
        IN_UTC,
    ),
    ("Time\tPower", lambda s, w: f"{clock(s, '%m/%d/%y %I:%M:%S %p')}\t{w:.1f} W", IN_UTC),
    (
        "time,pi3b",
        lambda s, w: f"{clock(s + 3607, '%F %T')},{w}",
        {"time_zone": "Europe/Rome", "unit": "W", "ahead_seconds": 7},
    ),
    ("Time (UTC+1),W", lambda s, w: f"{clock(s + 3600, '%F %T')},{w}", ONE),
    ('"Date Time, GMT-03:30",W', lambda s, w: f"{clock(s - 12600, '%F %T')},{w}", ONE),
    ("time_utc,W", lambda s, w: f"{clock(s, '%F %T')},{w}", ONE | {"time_zone": "+05:00"}),
    ("elapsed (s),power_w", lambda s, w: f"{s + 9},{w}", ONE | {"start": clock(-5)}),
    ("time,power_w", lambda s, w: f"{clock(s, '%T')},{w}", ONE | {"start": clock(-5)}),
    ("time,energy (mWh)", lambda s, w: f"{clock(s)},{joules(-9, s) / 3.6:.4f}", ONE),
    ("time,name,power\n,,m W", lambda s, w: f"{clock(s)},Pi3B.,{w * 1000:.0f}", {}),
    ("time;mW", lambda s, w: f"{clock(s)};{w * 1000:,.0f}", ONE | {"decimal": "point"}),
    ("time,W", lambda s, w: f"{(BEGAN + s) / 86400 + 25569:.10f},{w}", IN_UTC),
    (
        "\ntimestamp sample voltage_V current_A dp_V energy_Ws",
        lambda s, w: f"{BEGAN + s:.3f} 2 5.00000 {w / 5:.5f} 0.010 7.0",
        ONE,
    ),
    (
        "entity_id,state,last_changed",
        lambda s, w: f"sensor.pi3b_power,{w},{clock(s)}\nsensor.pi3b_plus_power,9,{clock(s)}",
        {"unit": "W"},
    ),
    (
        "Date/time UTC,Active energy Wh (1),Returned energy Wh (1),Min V,Max V",
        lambda s, w: f"{clock(s, '%F %T')},{joules(s - 1, s) / 3600:.10f},0.00,230.1,232.0",
        ONE | {"energy": "interval"},
    ),
]


@pytest.mark.parametrize(("heading", "row", "hints"), LOGS)
def test_each_kind_of_log_gives_the_area_under_its_power(run, heading, row, hints):
    energy = attach(run, heading, row, **hints)
    assert energy.joules == pytest.approx(joules(0, 40))
    assert energy.metered == pytest.approx([joules(0, 10), joules(15.5, 35.5)], rel=1e-4)


@pytest.mark.parametrize(
    ("heading", "row", "hints", "words"),
    [
        ("time,power (W)", lambda s, w: f"{clock(s)},{w}", {}, "--device"),
        ("time,pi3b-plus (W)", lambda s, w: f"{clock(s)},{w}", ONE, "names none"),
        ("time,power", lambda s, w: f"{clock(s)},{w}", ONE, "--unit"),
        ("time,in (W),out (W)", lambda s, w: f"{clock(s)},{w},1", ONE, "--column"),
        ("time;mW", lambda s, w: f"{clock(s)};{w:.3f}", ONE, r"line 2: '1.500'.*--decimal"),
        ("time,W", lambda s, w: f"{clock(s)},2,5", ONE, "line 2 has more cells"),
        ("time,W", lambda s, w: f"{clock(s)},{'ERR' if s == 0 else w}", ONE, "line 7: 'ERR'"),
        ("time,W", lambda s, w: f"{clock(s)},2500", ONE, "no board draws 2500 W"),
        ("time,W", lambda s, w: f"{s},{w}", ONE, "--start"),
        ("time,W", lambda s, w: f"{clock(s + 7200)},{w}", ONE, "--time-zone"),
        ("time,Wh", lambda s, w: f"{clock(s)},{s % 3}", ONE, "no running total"),
        (
            "time,W",
            lambda s, w: "2027-10-31 02:30,1",
            ONE | {"time_zone": "Europe/Rome"},
            "changed",
        ),
        ("time,J", lambda s, w: f"{clock(s)},3", ONE, "--energy interval"),
        ("time,J", lambda s, w: f"{clock(s)},{3 + s / 100}", ONE, "--energy interval"),
        ("time,W", lambda s, w: f"{clock(s)},3", ONE | {"encoding": "zip"}, "--encoding"),
        (
            "entity_id,state,last_changed",
            lambda s, w: f"sensor.pi3b_power,{w},{clock(s)}\nsensor.pi3b_voltage,5,{clock(s)}",
            {"unit": "W"},
            "several sensors",
        ),
        ("a,b", lambda s, w: "1,2", ONE, "no row of headings"),
    ],
)
def test_an_unclear_log_is_refused_with_the_remedy(run, heading, row, hints, words):
    with pytest.raises(InputError, match=words):
        attach(run, heading, row, **hints)
    assert not (run / "energy.json").exists()


@pytest.mark.parametrize("form", ["%d/%m/%Y %T", "%m/%d/%Y %T"])
def test_the_2nd_of_january_is_not_taken_for_the_1st_of_february(run, form):
    earlier = [second - days * 86400 for days in (30, 10) for second in SECONDS]

    def row(second, watts):
        return f"{clock(second, form)},{watts if second in SECONDS else 9}"

    energy = attach(run, "time,W", row, [*earlier, *SECONDS], **IN_UTC)
    assert energy.joules == pytest.approx(joules(0, 40))


def test_local_time_is_the_default_and_its_repeated_hour_is_refused(run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Rome")
        time.tzset()
        try:
            energy = attach(run, "time,W", lambda s, w: f"{clock(s + 3600, '%F %T')},{w}", **ONE)
            with pytest.raises(InputError, match="clocks changed"):
                attach(run, "time,W", lambda s, w: "2027-10-31 02:30,1", **ONE)
        finally:
            patch.undo()
            time.tzset()
    assert energy.joules == pytest.approx(joules(0, 40))


def test_a_gap_in_the_log_is_not_bridged(run):
    energy = attach(run, *LOGS[0][:2], [s for s in SECONDS if not 20 < s < 30], **ONE)
    assert [each.joules for each in energy.updates] == [pytest.approx(joules(0, 10)), None]
    assert energy.metered_seconds == pytest.approx(30)
    assert energy.joules == pytest.approx(joules(0, 20) + joules(30, 40))


def test_the_time_that_a_run_was_down_is_left_out(tmp_path):
    later = [update(25, "pi3b", 15, late=100), update(35, "pi3b", 10, late=100)]
    run = stored(tmp_path / "run", update(10, "pi3b", 10), events.RunResumed(at=20), *later)
    energy = attach(run, *LOGS[0][:2], range(150), **ONE)
    assert energy.joules == pytest.approx(joules(0, 20) + joules(120, 140))
    assert energy.updates[1].joules is None
    assert energy.metered == pytest.approx([joules(0, 10), joules(125, 135)])


def test_a_simulated_run_takes_no_log(tmp_path):
    with pytest.raises(InputError, match="no update with a time of day"):
        attach(stored(tmp_path / "run", histories.received(9, "pi3b")), *LOGS[0][:2], **ONE)


def test_the_report_and_the_export_give_the_joules_of_every_log(run, tmp_path, capsys):
    attach(run, *LOGS[0][:2], **ONE)
    log = tmp_path / "<i>.csv"
    log.write_text(f"time,W\n{clock(0)},3\n{clock(20)},3\n")
    assert flowerbed("energy", run, log, "--device=pi3b-plus") == 0
    assert "misses part of a run" in capsys.readouterr().err
    page = (run / "report.html").read_text()
    assert all(f"<td>{text}</td>" in page for text in ("160 J", "25 J", "91 J", "58 J", "60 J"))
    assert "&lt;i&gt;.csv" in page
    assert flowerbed("export", run, "--format=csv") == 0
    with (run / "export/update_energy.csv").open() as sheet:
        assert [round(float(row["joules"])) for row in csv.DictReader(sheet)] == [25, 91]


def test_a_run_that_went_on_is_not_shown_as_wholly_metered(run):
    attach(run, *LOGS[0][:2], **ONE)
    with open_store(run) as store:
        store.commit([events.RunResumed(at=40), histories.ended(80)], {}, {})
    assert flowerbed("report", run) == 0
    assert "40.0 s (50.0%)" in (run / "report.html").read_text()


def test_one_log_serves_all_of_a_sweeps_runs(tmp_path):
    for name, late in (("a", 0), ("b", 100), ("c", 999)):
        stored(tmp_path / "run/cells" / name, update(10, "pi3b", 10, late))
    cells = [{"folder": f"cells/{name}", "status": "finished"} for name in "abc"]
    (tmp_path / "run/cells/never-began").mkdir()
    (tmp_path / "run/cells/never-began/run.db").touch()
    record = {"format": 1, "name": "night", "runtime": "fleet", "cells": cells}
    record |= {"cooling_seconds": 0, "analysis": {}}
    (tmp_path / "run/sweep.json").write_text(json.dumps(record))
    log = tmp_path / "meter.csv"
    log.write_text("time,pi3b W\n" + "".join(f"{clock(s)},{watts(s)}\n" for s in range(150)))
    assert flowerbed("energy", tmp_path / "run", log) == 0
    page = (tmp_path / "run/report.html").read_text()
    assert "<td>160 J</td>" in page and "<td>560 J</td>" in page
    assert not (tmp_path / "run/cells/c/energy.json").exists()
