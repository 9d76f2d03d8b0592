"""The service takes over the database and the queue that each release since 0.2.0 left."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from flowerbed_server import api
from flowerbed_server.web import notices
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.caps import work_ahead
from flowerbed_server.web.queue.jobs import active_jobs, find_job
from flowerbed_server.web.queue.work import work_of
from flowerbed_server.web.users import issue
from tests.releases.answers import STORED, answers, client_of, run_queue
from tests.releases.folders import LATER, assert_holds, copy_of, relocate


@pytest.fixture(params=LATER, ids=lambda folder: folder.name)
def lab(request, tmp_path):
    lab = Lab(relocate(copy_of(request.param, tmp_path)) / "workspace")
    lab.prepare()
    return lab


def shape(value, path=""):
    """Yield each key's path, and what it holds. A null may come to hold anything."""
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from shape(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from shape(inner, f"{path}[]")
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def test_the_routes_give_the_same_answers(lab):
    then, now = json.loads(lab.root.with_name("answers.json").read_text()), answers(lab)
    assert set(shape(then)) - set(shape(now)) == set()
    assert_holds(now, {route: then[route] for route in STORED})


def test_a_stored_token_logs_its_user_in(lab):
    """No token was kept, so one takes the place of ana's, in the form that the release stored."""
    with closing(sqlite3.connect(lab.state / "lab.db")) as database, database:
        digest = hashlib.sha256(b"fb_known").hexdigest()
        database.execute("UPDATE secrets SET digest = ? WHERE user = 'ana'", [digest])
    assert client_of(lab, "fb_known").get("/api/v1/session").json()["name"] == "ana"


def test_the_notices_that_were_waiting_are_sent(lab, monkeypatch):
    sent = []
    monkeypatch.setattr(notices, "send", lambda url, notice, _: sent.append((url, notice.event)))
    notices.send_due(lab)
    assert sent == [("json://lab.example.org/notices", "finished")] * 2


def test_the_queued_jobs_run(lab):
    sweep, experiment, on_boards = active_jobs(lab)
    assert work_of(lab, on_boards).experiments[0].strategy.name == "fedbuff"
    assert [each.board for work in work_ahead(lab) for each in work.check.boards] == ["hall"]
    owner = client_of(lab, issue(lab, "owner", "token"))
    owner.post(f"/api/v1/jobs/{on_boards.id}/cancel").raise_for_status()
    (lab.root / "inventory.yaml").unlink()  # its addresses are not to be dialled

    run_queue(lab)
    for job in (find_job(lab, sweep.id), find_job(lab, experiment.id)):
        assert job.state == "finished", job.message
        assert job.name in owner.get(f"/queue/{job.id}").text
    assert len(list((lab.runs / sweep.run).glob("cells/*/summary.json"))) == 3
    summary = api.load_run(lab.runs / experiment.run).summary
    assert (summary.strategy, summary.rounds) == ("clipped:ClippedMean", 4)
