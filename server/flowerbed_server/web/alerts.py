"""Gathers what is wrong in the lab, for its addresses: jobs' stalls, boards, and the monitor."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

from flowerbed_server.fleet.operations.problems import ProblemKind
from flowerbed_server.monitoring.home import Home
from flowerbed_server.monitoring.web import NoAnswerError, get_json
from flowerbed_server.unattended.channels import Notice
from flowerbed_server.unattended.stalls import StallWatch
from flowerbed_server.web import notices
from flowerbed_server.web.board_watch import BoardWatch
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.jobs import active_jobs

STALL_SECONDS = 1800
LASTING_SECONDS = 60  # so that a board's reboot is no news

# The operator brought these about, and knows.
_NOT_TOLD = (
    ProblemKind.NOT_PROVISIONED,
    ProblemKind.REVOKED,
    ProblemKind.OLDER_AGENT,
    ProblemKind.SETTINGS_CHANGED,
)
# Where the service and the monitor see the same thing, it is told once.
_MONITORS_NAMES = {
    ProblemKind.UNREACHABLE: "FlowerbedBoardDown",
    ProblemKind.HOT: "FlowerbedHot",
    ProblemKind.THROTTLED: "FlowerbedThrottling",
    ProblemKind.UNDER_VOLTAGE: "FlowerbedThrottling",
    ProblemKind.LOW_MEMORY: "FlowerbedMemoryPressure",
    ProblemKind.LOW_DISK: "FlowerbedDiskNearlyFull",
    ProblemKind.CAP_NEARLY_SPENT: "FlowerbedCapNearlySpent",
}


class AlertWatch:
    def __init__(self, lab: Lab, boards: BoardWatch) -> None:
        self._lab, self._boards = lab, boards
        self._stalls: dict[int, StallWatch] = {}
        self._since: dict[str, float] = {}

    def look(self) -> None:
        if notices.addresses(self._lab):
            self._look_for_stalls()
            notices.post_new_alerts(self._lab, dict([*_of_the_monitor(), *self._of_boards()]))

    def _look_for_stalls(self) -> None:
        lab, earlier, self._stalls = self._lab, self._stalls, {}
        for job in active_jobs(lab):
            if job.state == "running":
                watch = earlier.get(job.id) or StallWatch(lab.runs / job.run, STALL_SECONDS)
                self._stalls[job.id] = watch
                if stall := watch.new_stall():
                    with lab.writing() as database:
                        notice = Notice(event="stalled", subject=job.title, message=stall)
                        notices.post(database, notice)

    def _of_boards(self) -> Iterator[tuple[str, Notice]]:
        now, earlier, self._since = time.monotonic(), self._since, {}
        for health in self._boards.latest.current_healths:
            for problem in (each for each in health.problems if each.kind not in _NOT_TOLD):
                key = _key(_MONITORS_NAMES.get(problem.kind, problem.kind), health.board)
                since = self._since[key] = earlier.get(key, now)
                # A weak supply sags in bursts.
                if now - since >= LASTING_SECONDS or problem.kind == ProblemKind.UNDER_VOLTAGE:
                    yield key, Notice(event="alert", subject=health.board, message=problem.message)


def _of_the_monitor() -> Iterator[tuple[str, Notice]]:
    stack, alerts = Home.of_user().read_stack(), []
    if stack.prometheus and stack.is_up(stack.prometheus):
        with suppress(NoAnswerError):
            alerts = get_json(stack.prometheus.port, "/api/v1/alerts")["data"]["alerts"]
    for alert in alerts:
        if alert["state"] == "firing":
            name, labels = alert["labels"]["alertname"], alert["labels"]
            about = {labels[each] for each in ("instance", "run", "device") if each in labels}
            notice = Notice(event="alert", subject=name, message=alert["annotations"]["summary"])
            yield _key(name, *sorted(about)), notice


def _key(*parts: str) -> str:
    return json.dumps(parts)
