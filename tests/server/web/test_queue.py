"""The order of jobs, what users may do to them, and what follows the death of a process."""

import sys
import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowerbed_server.fleet import locks
from flowerbed_server.fleet.operations.polling import BoardHealth
from flowerbed_server.web import users
from flowerbed_server.web.board_watch import BoardWatch, SeenFleet
from flowerbed_server.web.queue import jobs, processes
from flowerbed_server.web.queue.scheduler import MAX_CRASHES, SILENCE_SECONDS, Scheduler, waits
from tests.support.command import flowerbed
from tests.support.service import SmallLab


@pytest.fixture
def small(tmp_path, monkeypatch):
    small = SmallLab(tmp_path)
    monkeypatch.chdir(small.lab.root)
    return small


@pytest.fixture
def started(monkeypatch):
    """Jobs whose process dies at once."""
    numbers = []

    def start(module, lab, folder, number, lock, descriptors):
        numbers.append(number)
        return SimpleNamespace(poll=lambda: -9)

    monkeypatch.setattr(processes, "start", start)
    return numbers


def scheduler_of(small, *healths):
    boards = BoardWatch(small.lab)
    boards.latest = SeenFleet(healths=healths, polled_at=time.time())
    return Scheduler(small.lab, boards)


def order(small):
    return [job.id for job in jobs.active_jobs(small.lab)]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, runs on boards take turns")
@given(st.lists(st.sets(st.sampled_from("abcde")), max_size=8), st.sets(st.sampled_from("abcde")))
def test_a_job_starts_exactly_if_nothing_before_it_needs_the_same(needs, taken):
    common = {"kind": "sweep", "name": "x", "owner": "o", "on": "sim", "run": "x", "submitted": 0}
    queue = [jobs.Job(id=n, boards=tuple(boards), **common) for n, boards in enumerate(needs)]
    starting = {job.id for job, reason in waits(queue, dict.fromkeys(taken, "x"), {}) if not reason}
    needs = [boards or {"computer"} for boards in needs]
    assert starting == {n for n, own in enumerate(needs) if not own & taken.union(*needs[:n])}


def test_only_an_admin_passes_other_peoples_jobs(small):
    for owner in ("ben", "ana", "ana"):
        small.queued(owner)

    def move(name, job, position):
        answer = small.client(name).post(f"/api/v1/jobs/{job}/move", json={"position": position})
        return answer.status_code, order(small)

    assert move("ana", 3, 1) == (403, [1, 2, 3])
    assert move("ana", 3, 2) == (200, [1, 3, 2])
    assert move("ben", 1, 99) == (200, [3, 2, 1])
    assert move("adele", 1, 1) == (200, [1, 3, 2])


def test_the_commands_work_with_no_service(small, capsys):
    for _ in range(3):
        small.queued("ana", name="night\x1b[2J")
    for words in ("queue move 3 1", "queue cancel 1", "queue stop 2", "queue resume 2", "queue"):
        assert flowerbed(*words.split()) == 0
    assert order(small) == [3, 2]
    shown = capsys.readouterr().out
    assert "Cancelled by owner." in shown and "\x1b" not in shown
    assert flowerbed("queue", "cancel", "1") == flowerbed("queue", "cancel", "9") == 2
    assert flowerbed("queue", "--lab=https://localhost:1", "cancel", "2") == 2
    assert order(small) == [3, 2]
    capsys.readouterr()
    assert flowerbed("users", "add", "dee", "--role=viewer") == 0
    token, hint = capsys.readouterr()
    assert "FLOWERBED_TOKEN" in hint and "FLOWERBED_LAB" in hint
    small.tokens["dee"] = token.strip()
    assert (
        flowerbed("users", "set", "dee", "--code")
        == flowerbed("users", "add", "x", "--role=y")
        == 2
    )
    assert flowerbed("users", "set", "dee", "--role=member", "--code") == 0
    assert small.client("dee").get("/api/v1/session").json()["code"]
    for words in ("users list", "users remove dee", "folders remove ../data", "folders list"):
        assert flowerbed(*words.split()) == 0
    assert capsys.readouterr().out.endswith("No folder is listed.\n")


def test_a_log_is_shown_without_its_colour_codes(small):
    job = small.queued("ana")
    job.folder(small.lab).mkdir(parents=True, exist_ok=True)
    (job.folder(small.lab) / "console.log").write_text("\x1b[92mINFO \x1b[0m: [ROUND 1/3]")
    for path in (f"/api/v1/jobs/{job.id}/log", f"/queue/{job.id}"):
        assert "INFO : [ROUND 1/3]" in small.client("ana").get(path).text


def test_the_list_leaves_a_long_ending_to_the_log(small, capsys):
    with jobs.changing(small.lab, small.queued("ana").id) as change:
        change.end("finished", f"Reached stop.rounds (3). Highest ε 1.5. {'A condition. ' * 20}")
    assert flowerbed("queue") == 0
    assert "Reached stop.rounds (3). See 'flowerbed queue log 1'." in capsys.readouterr().out


def test_a_token_is_never_sent_in_the_clear(monkeypatch, capsys):
    monkeypatch.setenv("FLOWERBED_TOKEN", "fb_1")
    monkeypatch.setattr("httpx.AsyncClient.request", lambda *_, **__: pytest.fail("it was sent"))
    assert flowerbed("queue", "--lab=http://lab.invalid:8480") == 2
    assert "unencrypted" in capsys.readouterr().err


def test_a_job_that_keeps_dying_fails_and_lets_the_next_go(small, started):
    small.queued("ana"), small.queued("ben")
    scheduler = scheduler_of(small)
    for _ in range(MAX_CRASHES + 1):
        scheduler.turn()
    assert started == [1] * MAX_CRASHES + [2]
    assert "killed 3 times" in small.client("ana").get("/api/v1/jobs/1").json()["message"]
    assert "killed" not in small.client("ben").get("/api/v1/jobs").text


def test_reboots_do_not_count_against_a_job(small, started):
    small.queued("ana"), small.queued("ben")
    for _ in range(MAX_CRASHES + 2):
        scheduler_of(small).turn()
    assert started == [1] * (MAX_CRASHES + 2)


def test_an_app_that_has_begun_and_a_job_asked_to_stop_are_not_started_again(small, started):
    app, scheduler = small.queued("ana", kind="app"), scheduler_of(small)
    small.queued("ana")
    scheduler.turn()
    (small.lab.runs / app.run).mkdir(parents=True)
    scheduler.turn()
    small.client("ana").post("/api/v1/jobs/2/cancel")
    scheduler.turn()
    assert started == [1, 2]
    assert [jobs.find_job(small.lab, n).state for n in started] == ["failed", "cancelled"]
    assert small.client("ana").post("/api/v1/jobs/1/resume").status_code == 409


def test_a_direct_command_and_the_queue_respect_each_other(small, started):
    (small.lab.root / "inventory.yaml").touch()
    workspace, hall, porch = (
        small.lab.workspace,
        *(SimpleNamespace(name=n) for n in ("hall", "porch")),
    )
    small.queued("ana", "hall", "porch", name="night")
    with closing(scheduler_of(small)) as scheduler:
        with locks.holding(workspace, [hall]):
            scheduler.turn()
            assert "Waiting for hall, which is in use by '" in jobs.find_job(small.lab, 1).message
            with pytest.raises(
                locks.InUseError, match=r"porch is promised .* job 1 \(night\) of ana"
            ):
                locks.holding(workspace, [porch]).__enter__()
        assert not started
        scheduler.turn()
        assert started == [1]


def test_a_job_waits_a_while_for_a_board_that_does_not_answer(small, started):
    small.queued("ana", "hall")
    Scheduler(small.lab, BoardWatch(small.lab)).turn()  # no board has been asked yet
    for seen_at in (None, time.time() - SILENCE_SECONDS / 2):
        scheduler_of(small, BoardHealth(board="hall", state="unreachable", seen_at=seen_at)).turn()
    assert not started
    assert "hall, which is not answering" in jobs.find_job(small.lab, 1).message
    long_ago = time.time() - SILENCE_SECONDS
    scheduler_of(small, BoardHealth(board="hall", state="unreachable", seen_at=long_ago)).turn()
    assert started == [1]


@pytest.mark.parametrize("ending", get_args(jobs.Ending))
def test_how_a_job_ended_is_for_its_owner_and_admins(small, ending):
    with jobs.changing(small.lab, small.queued("ana").id) as change:
        change.end(ending, "patient-7.wav")
    for name, sees in {"ana": True, "adele": True, "ben": False, "vic": False}.items():
        for path in ("/api/v1/jobs", "/api/v1/jobs/1", "/queue", "/queue/1"):
            assert ("patient" in small.client(name).get(path).text) == sees


def test_the_api_leaves_out_the_queues_bookkeeping(small):
    small.queued("ana")
    ana = small.client("ana")
    (listed,) = ana.get("/api/v1/jobs").json()["jobs"]
    for job in (listed, ana.get("/api/v1/jobs/1").json(), ana.post("/api/v1/jobs/1/stop").json()):
        assert set(job) == {
            *("id", "kind", "name", "owner", "on", "boards", "code", "run", "warnings"),
            *("state", "message", "submitted", "started", "ended", "stop_requested"),
        }


@pytest.mark.parametrize("name", ["jobs", "examples", "users", "folders"])
def test_the_api_gives_a_list_of_objects_inside_an_object(small, name):
    small.queued("ana")
    assert isinstance(small.client("adele").get(f"/api/v1/{name}").json()[name][0], dict)


def test_a_jobs_times_are_iso_8601(small, started):
    small.queued("ana")
    scheduler, ana = scheduler_of(small), small.client("ana")
    scheduler.turn()
    job = ana.post("/api/v1/jobs/1/stop").json()
    scheduler.turn()
    job["ended"] = ana.get("/api/v1/jobs/1").json()["ended"]
    for key in ("submitted", "started", "stop_requested", "ended"):
        assert datetime.fromisoformat(job[key]).timestamp() == pytest.approx(time.time(), abs=300)


def test_a_job_that_does_not_stop_in_time_is_killed(small, monkeypatch):
    job, killed = small.queued("ana"), []
    monkeypatch.setattr(processes, "kill_all", killed.append)
    with jobs.changing(small.lab, job.id) as change:
        change.set(state="running")
    small.client("ana").post("/api/v1/jobs/1/stop")
    with (scheduler := scheduler_of(small))._locking(job):
        scheduler.turn()
        assert not killed
        monkeypatch.setattr("flowerbed_server.web.queue.scheduler.STOP_SECONDS", 0)
        scheduler.turn()
    assert killed == [job.folder(small.lab)]


def test_a_new_user_inherits_no_job_of_a_removed_one_of_that_name(small):
    checked = jobs.Checked(kind="experiment", name="x")
    jobs.add_job(small.lab, checked, "ana", "sim", "none", "ana/night")
    small.client("adele").delete("/api/v1/users/ANA")
    small.queued("ana")  # its check was under way
    small.tokens["ana"] = users.add_user(small.lab, users.User(name="ana"))
    for number in (1, 2):
        assert small.client("ana").get(f"/api/v1/jobs/{number}/log").status_code == 403
    assert small.client("ana").post("/api/v1/jobs/1/resume").status_code == 403
    assert jobs.job_with_key(small.lab, "ana/night") is None
    old = small.client("adele").get("/api/v1/jobs/1").json()
    assert (old["owner"], old["state"]) == ("ana (removed)", "cancelled")


def test_work_that_cannot_be_read_is_explained(small):
    (job := small.queued("ana")).folder(small.lab).mkdir(parents=True)
    ana, body = small.client("ana"), {"overrides": ["stop.rounds=9"]}
    for _ in ("missing", "of a later release"):
        assert "Submit it again" in ana.post("/api/v1/jobs/1/resume", json=body).json()["detail"]
        (job.folder(small.lab) / "work.json").write_text('{"format": 2}')


@pytest.mark.parametrize("words", ["notify list", "notify test", "notify remove 1", "queue"])
def test_looking_for_a_lab_makes_none(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert flowerbed(*words.split()) == 2
    assert "no lab here" in capsys.readouterr().err and not list(tmp_path.iterdir())
