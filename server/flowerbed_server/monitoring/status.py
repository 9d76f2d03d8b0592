"""Checks the monitor through Prometheus's and Grafana's own APIs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, get_args

from flowerbed.values import Value
from flowerbed_server.monitoring.home import (
    DATA_SOURCE_HEALTH,
    Dashboard,
    Home,
    Service,
    Stack,
    dashboard_uid,
)
from flowerbed_server.monitoring.targets import listed_names
from flowerbed_server.monitoring.web import NoAnswerError, get_json

_START_IT = "Start it with 'flowerbed monitor up'."


_Kind = Literal["program", "inventory", "target", "alert", "data source", "dashboard"]


class MonitorCheck(Value):
    kind: _Kind
    name: str
    state: Literal["ok", "waiting", "absent", "warning", "failed"]
    detail: str = ""


def check_monitor() -> list[MonitorCheck]:
    home = Home.of_user()
    stack = home.read_stack()
    if not (stack.prometheus and stack.is_up(stack.prometheus)):
        return [_result("program", "Prometheus", f"not running. {_START_IT}")]
    boards = listed_names(home.boards) if stack.inventory else set()
    return [
        *_check_prometheus(stack.prometheus, boards),
        *_check_follower(home, stack),
        *_check_grafana(home, stack.grafana),
    ]


def _check_prometheus(prometheus: Service, boards: set[str]) -> Iterator[MonitorCheck]:
    try:
        targets = get_json(prometheus.port, "/api/v1/targets?state=active")["data"]["activeTargets"]
        alerts = get_json(prometheus.port, "/api/v1/alerts")["data"]["alerts"]
    except NoAnswerError as error:
        yield _result("program", "Prometheus", f"{error}. {_START_IT}")
        return
    yield MonitorCheck(kind="program", name="Prometheus", state="ok", detail=prometheus.url)
    for target in sorted(targets, key=lambda target: target["labels"]["instance"]):
        labels, health = target["labels"], target["health"]
        yield MonitorCheck(
            kind="target",
            name=labels["instance"] + (f" of {labels['run']}" if "run" in labels else ""),
            state="ok" if health == "up" else "failed" if health == "down" else "waiting",
            detail=target["lastError"] or target["scrapeUrl"],
        )
    # Prometheus takes some seconds to read its targets, and until then lists none.
    for name in sorted(boards - {target["labels"]["instance"] for target in targets}):
        yield MonitorCheck(kind="target", name=name, state="waiting", detail="not scraped yet")
    for alert in alerts:
        if alert["state"] == "firing":
            name, summary = alert["labels"]["alertname"], alert["annotations"]["summary"]
            yield MonitorCheck(kind="alert", name=name, state="warning", detail=summary)


def _check_follower(home: Home, stack: Stack) -> Iterator[MonitorCheck]:
    problem = ""
    with suppress(FileNotFoundError):
        problem = f"{home.inventory_problem.read_text('utf-8')} The earlier targets stay."
    if not (stack.follower and stack.follower.is_running()):
        problem = f"no longer followed. {_START_IT}"
    name = str(stack.inventory or "none: local runs only")
    yield _result("inventory", name, problem)


def _check_grafana(home: Home, grafana: Service | None) -> Iterator[MonitorCheck]:
    if grafana is None:
        yield MonitorCheck(kind="program", name="Grafana", state="absent", detail="not installed")
        return
    try:
        password = home.password.read_text("utf-8").strip()
        # One call first: a run of wrong passwords would lock the admin out for a while.
        get_json(grafana.port, "/api/org", password)
    except (NoAnswerError, OSError) as error:
        refused = isinstance(error, NoAnswerError) and error.status == 401
        remedy = f"Put the admin's password in {home.password}." if refused else _START_IT
        yield _result("program", "Grafana", f"{error}. {remedy}")
        return
    yield MonitorCheck(kind="program", name="Grafana", state="ok", detail=grafana.url)
    yield _result("data source", "Flowerbed", _problem(grafana, DATA_SOURCE_HEALTH, password))
    for dashboard in get_args(Dashboard):
        uid = dashboard_uid(dashboard)
        problem = _problem(grafana, f"/api/dashboards/uid/{uid}", password)
        yield _result("dashboard", dashboard, problem, f"{grafana.url}/d/{uid}")


def _result(kind: _Kind, name: str, problem: str, address: str = "") -> MonitorCheck:
    state: Literal["ok", "failed"] = "failed" if problem else "ok"
    return MonitorCheck(kind=kind, name=name, state=state, detail=problem or address)


def _problem(grafana: Service, path: str, password: str) -> str:
    """Grafana answers 404 for what is missing, and 400 for a data source that does not work."""
    try:
        get_json(grafana.port, path, password)
    except NoAnswerError as error:
        return f"{error}. Run 'flowerbed monitor up' to provision it again."
    return ""
