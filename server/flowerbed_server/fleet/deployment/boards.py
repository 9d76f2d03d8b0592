"""Shows and changes the boards' models. For a change, the caller holds the boards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import ValidationError

from flowerbed_server.fleet.ansible.outcomes import BoardOutcome
from flowerbed_server.fleet.ansible.playbooks import Session
from flowerbed_server.fleet.bundle.archives import Archive
from flowerbed_server.fleet.bundle.cache import Say
from flowerbed_server.fleet.bundle.libraries import build_libraries
from flowerbed_server.fleet.deployment.holdings import Holdings, last_model, note_model
from flowerbed_server.fleet.deployment.package import Package
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.provision.weights import push_weights

_OLD_AGENT = "Its agent is too old to use a model. Run 'flowerbed fleet provision'."


@dataclass(frozen=True)
class BoardModels:
    outcome: BoardOutcome
    holdings: Holdings | None = None  # None exactly where the outcome has a problem


def board_models(session: Session, boards: Sequence[Board]) -> list[BoardModels]:
    return [_read(outcome) for outcome in session.play("models", boards)]


def deploy(
    session: Session, boards: Sequence[Board], package: Package, say: Say
) -> list[BoardModels]:
    """A board that fails at any step keeps the model that it had."""
    allowed, failed = session.without_revoked(boards)
    ready: dict[Board, Holdings] = {}
    for board, found in zip(allowed, board_models(session, allowed), strict=True):
        if found.holdings and found.holdings.can_predict:
            ready[board] = found.holdings
        else:
            failed.append(replace(found.outcome, cause=found.outcome.cause or _OLD_AGENT))
    libraries = {
        kind: build_libraries(package.requirements, kind, say) if package.requirements else None
        for kind in sorted({holdings.architecture for holdings in ready.values()})
    }
    if weights := package.weights:
        lacking = [board for board, holdings in ready.items() if weights.id not in holdings.shards]
        failed += [each for each in push_weights(session, lacking, weights) if each.problem]
    results = {outcome.board: BoardModels(outcome) for outcome in failed}
    ready = {board: holdings for board, holdings in ready.items() if board.name not in results}
    plans = {b.name: _plan(package, libraries[h.architecture], h) for b, h in ready.items()}
    results |= {each.outcome.board: each for each in change(session, list(ready), "deploy", plans)}
    return [results[board.name] for board in boards]


def change(
    session: Session,
    boards: Sequence[Board],
    action: Literal["deploy", "rollback", "remove"],
    plans: Mapping[str, object] | None = None,
) -> list[BoardModels]:
    variables = {"model_action": action, "model_plans": plans or {}}
    results = [_read(outcome) for outcome in session.play("deploy", boards, variables)]
    for each in results:
        if each.holdings:
            current = each.holdings.deployed.current
            model = current.description if current else None
            note_model(session.workspace, each.outcome.board, model)
    return results


def lost_model_notes(session: Session, board: Board) -> tuple[str, ...]:
    """After its card is replaced, say which model the old card had."""
    if (last := last_model(session.workspace, board.name)) is None:
        return ()
    (found,) = board_models(session, [board])
    if found.holdings and found.holdings.deployed.current:
        return ()
    return (
        f"Its old card had the model of {last.run}, and this one has none. Put it back with "
        f"'flowerbed fleet deploy RUN --limit {board.name}'.",
    )


def _plan(package: Package, libraries: Archive | None, holdings: Holdings) -> dict[str, object]:
    lacking = [libraries] if libraries and libraries.id not in holdings.libraries else []
    return {
        "archives": [
            {"file": str(a.path), "sha256": a.sha256} for a in (package.archive, *lacking)
        ],
        "libraries": libraries and libraries.id,
        "weights": package.weights and package.weights.id,
    }


def _read(outcome: BoardOutcome) -> BoardModels:
    if outcome.problem:
        return BoardModels(outcome)
    try:
        holdings = Holdings.model_validate(outcome.results["holdings"])
    except ValidationError:
        cause = "Its record of models is malformed, or from a newer Flowerbed."
        remedy = "Run 'flowerbed fleet deploy --remove', then deploy again."
        return BoardModels(replace(outcome, cause=cause, remedy=remedy))
    if (current := holdings.deployed.current) and current.throttled:
        slow = "It was throttled when it was timed. Check power and cooling, then deploy again."
        outcome = replace(outcome, notes=(*outcome.notes, slow))
    return BoardModels(outcome, holdings)
