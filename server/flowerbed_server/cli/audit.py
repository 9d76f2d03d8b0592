"""`flowerbed audit`."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import AsJson, Overrides, aside, say
from flowerbed_server.cli.shared.starting import loading_libraries

if TYPE_CHECKING:
    from flowerbed_server.api.audits.auditing import Audit
    from flowerbed_server.api.audits.end_to_end import EndToEndAudit
    from flowerbed_server.api.audits.verdicts import AuditReport

_EXIT_STATUS = {"passed": 0, "failed": 1, "inconclusive": 3}
_ENDINGS = {
    "passed": "Passed: nothing contradicts the claim.",
    "failed": "Do not quote this ε.",
    "inconclusive": "Inconclusive: the audit could have missed a fault.",
}


def audit(
    file: Annotated[Path, typer.Argument(help="A private experiment's file.")],
    overrides: Overrides = None,
    canaries: Annotated[
        int | None,
        typer.Option(help="Canaries to plant. More give a tighter bound. Default: 2000."),
    ] = None,
    updates: Annotated[
        int | None, typer.Option(help="Updates to observe. Default: as needed, up to 200.")
    ] = None,
    end_to_end: Annotated[
        bool, typer.Option("--end-to-end", help="Compare whole runs with and without one record.")
    ] = False,
    records: Annotated[
        int | None, typer.Option(help="Records that --end-to-end removes in turn. Default: 4.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Test an experiment's training against its ε. Exits with 1 if it fails, 3 if inconclusive.

    \b
    Example:
      flowerbed audit experiments/speech-private.yaml --set task.data=CREMA-D
    """
    if end_to_end and (canaries, updates) != (None, None):
        raise InputError("--canaries and --updates do not apply to --end-to-end. Use --records.")
    if records is not None and not end_to_end:
        raise InputError("--records applies only to --end-to-end. Add that, or remove --records.")

    with loading_libraries(log=sys.stderr):
        from flowerbed.experiment.loading import load_experiment
        from flowerbed_server.api.audits.auditing import USUAL_CANARIES, audit_experiment
        from flowerbed_server.api.audits.end_to_end import USUAL_RECORDS, audit_end_to_end

    experiment = load_experiment(file, overrides or ())
    found: Audit | EndToEndAudit
    if end_to_end:
        records = USUAL_RECORDS if records is None else records
        found = audit_end_to_end(experiment, records=records, say=aside)
        lines = _end_to_end_lines(found)
    else:
        canaries = USUAL_CANARIES if canaries is None else canaries
        found = audit_experiment(experiment, canaries=canaries, updates=updates, say=aside)
        lines = _update_lines(found)
    shown = [*lines, *_verdict_lines(found)]
    say(found.model_dump_json(indent=2) if as_json else "\n".join(shown))
    raise typer.Exit(_EXIT_STATUS[found.verdict])


def _update_lines(found: Audit) -> Iterator[str]:
    yield (
        f"{found.device}: {found.updates:,} updates observed on the {found.engine} engine, and "
        f"the run's {found.steps:,} steps with {found.canaries:,} canaries."
    )
    yield _claim_line(found)


def _end_to_end_lines(found: EndToEndAudit) -> Iterator[str]:
    from flowerbed_server.wording import printable, some_of

    removed = some_of([printable(removal.record) for removal in found.removals], most=2)
    yield f"{found.runs} runs of one full-batch step, with and without {removed}."
    yield _claim_line(found)
    if (measured := found.measured_epsilon) is None:
        yield _row("measured", "no bound on ε in the model")
    else:
        yield _row("measured", f"ε ≥ {math.floor(100 * measured) / 100:.2f} in the model")


def _claim_line(found: AuditReport) -> str:
    from flowerbed_server.runs.labels import epsilon_terms
    from flowerbed_server.wording import epsilon_text

    claimed = epsilon_text(found.claimed_epsilon)
    return _row("claimed", f"ε ≤ {claimed} ({epsilon_terms(found.privacy)})")


def _verdict_lines(found: AuditReport) -> Iterator[str]:
    from flowerbed_server.runs.labels import NO_GUARANTEE, condition_notes

    for check in found.checks:
        mark = "" if check.verdict == "passed" else f"  [{check.verdict}]"
        yield _row(check.name, check.measured + mark)
    yield from condition_notes([found.privacy])
    if strategy := found.strategy_not_run:
        yield f"The audit does not run {strategy}. ε assumes that this code opens no data itself."
    yield from (f"FAILED. {failure}" for failure in found.failures)
    yield from found.doubts
    yield _ENDINGS[found.verdict] + ("" if found.guaranteed else f" {NO_GUARANTEE.in_full}")


def _row(name: str, text: str) -> str:
    return f"{name.capitalize():<15}{text}"
