"""`flowerbed epsilon`: the accountants as a calculator."""

import json
from typing import Annotated, cast

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import AsJson, aside


def epsilon(
    sample_rate: Annotated[
        float, typer.Option(metavar="Q", help="Batch size divided by training records.")
    ],
    steps: Annotated[int, typer.Option(metavar="N", help="DP-SGD steps, over all updates.")],
    noise_multiplier: Annotated[
        float | None, typer.Option(metavar="S", help="σ: the noise divided by the clip norm.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="E", help="Find the σ that spends this ε.")
    ] = None,
    delta: Annotated[float, typer.Option(metavar="D", help="The δ of (ε, δ).")] = 1e-5,
    accountant: Annotated[
        str, typer.Option(metavar="A", help="moments, rdp, prv or exact.")
    ] = "rdp",
    as_json: AsJson = False,
) -> None:
    """Compute the ε of DP-SGD, or the noise that a budget needs.

    \b
    Examples:
      flowerbed epsilon --sample-rate 0.163 --noise-multiplier 1 --steps 360 --delta 1e-5
      flowerbed epsilon --sample-rate 0.163 --budget 8 --steps 360 --delta 1e-5
    """
    from flowerbed.privacy import accounting
    from flowerbed.privacy.releases import Accountant, Budget, Release
    from flowerbed_server.wording import epsilon_text

    _require(0 < sample_rate <= 1, "--sample-rate", "above 0 and at most 1", sample_rate)
    _require(0 <= steps <= 10**15, "--steps", "from 0 to 10^15", steps)
    _require(0 < delta < 1, "--delta", "between 0 and 1, such as 1e-5", delta)
    method = cast(Accountant, accountant)  # the accountants check the name
    if budget is not None and noise_multiplier is None:
        _require(0 < budget <= 1e9, "--budget", "above 0 and at most 10^9", budget)
        _require(steps > 0, "--steps", "at least 1 to find a σ", steps)
        sigma = accounting.calibrate(
            Budget(epsilon=budget, delta=delta),
            sample_rate=sample_rate,
            steps=steps,
            accountant=method,
        )
    elif noise_multiplier is not None and budget is None:
        sigma = noise_multiplier
        _require(0.01 <= sigma <= 10_000, "--noise-multiplier", "from 0.01 to 10,000", sigma)
    else:
        raise InputError("Give either --noise-multiplier, to get ε, or --budget, to get σ.")

    step = Release(sample_rate=sample_rate, noise_multiplier=sigma, steps=max(steps, 1))
    spent = accounting.epsilon([step] if steps else [], delta, method)
    if as_json:
        answer = {"epsilon": spent, "delta": delta, "accountant": accountant}
        given = {"noise_multiplier": sigma, "sample_rate": sample_rate, "steps": steps}
        typer.echo(json.dumps(answer | given | {"unit": "record", "noise": "local"}))
        return
    line = f"ε = {epsilon_text(spent, decimals=4)} (δ = {delta:g}, {accountant})"
    typer.echo(line if budget is None else f"σ = {sigma:g} gives {line}")
    # On standard error, since scripts read the line above.
    aside("This ε is for one record, with Poisson sampling. The server need not be trusted.")


def _require(holds: bool, option: str, allowed: str, given: float) -> None:
    if not holds:
        raise InputError(f"{option} must be {allowed} (it is {given!s:.30}).")
