"""Asks a stored lab's service what it holds. Nothing here dials a board or sends a notice."""

import json
import time
from contextlib import closing

from fastapi.testclient import TestClient

from flowerbed_server.fleet.inventory.reading import read_boards
from flowerbed_server.fleet.operations.polling import BoardHealth
from flowerbed_server.web.app import create_app
from flowerbed_server.web.board_watch import BoardWatch, SeenFleet
from flowerbed_server.web.queue.jobs import active_jobs
from flowerbed_server.web.queue.scheduler import Scheduler
from flowerbed_server.web.users import issue, revoke
from tests.releases.folders import LAB
from tests.support.boards.commands import wait_for

STORED = ("users", "folders", "jobs", "jobs/1", "budgets", "boards/hall/log")
"""The routes whose answers depend neither on the time nor on files' dates."""


def client_of(lab, token):
    headers = {"authorization": f"Bearer {token}"}
    return TestClient(create_app(lab), "http://localhost", headers=headers)


def run_queue(lab):
    with closing(Scheduler(lab, BoardWatch(lab))) as scheduler:
        wait_for(lambda: scheduler.turn() or not active_jobs(lab), "the queue to empty", 280)


def answers(lab):
    """Return the JSON that the owner gets, by route."""
    client = client_of(lab, token := issue(lab, "owner", "token"))
    boards = read_boards(lab.workspace)
    healths = [BoardHealth(board=board.name, state="unknown") for board in boards]
    client.app.state.boards.latest = SeenFleet(lab.workspace, boards, healths, time.time())

    def get(path):
        def ask():
            reply = client.get(f"/api/v1/{path}")
            return reply.status_code != 429 and reply.raise_for_status().text

        text = wait_for(ask, path).replace(str(lab.root.parent), str(LAB))
        return json.loads(text)

    wait_for(lambda: not get("runs")["unread"], "the runs to be read")
    found = {path: get(path) for path in (*STORED, "session", "boards", "runs")}
    keys = {run["kind"]: run["key"] for run in found["runs"]["runs"]}
    wait_for(lambda: not get(f"runs/{keys['sweep']}")["unread"], "the cells to be read")
    found |= {f"runs/{kind}": get(f"runs/{key}") for kind, key in keys.items()}
    cell = found["runs/sweep"]["cells"][0]["run"]["key"]
    found["comparison"] = get(f"comparison?run={keys['run']}&run={cell}")
    found["examples"] = {name: each[:1] for name, each in get("examples").items()}
    found["healthz"] = client.get("/healthz").json()
    revoke(lab, token)
    return found
