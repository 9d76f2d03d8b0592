"""`flowerbed predict`: labels files with a run's model."""

from pathlib import Path
from typing import Annotated

import typer


def predict(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run's folder, or its model.safetensors.")
    ],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The files to label.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every class's probability.")
    ] = False,
    encoding: Annotated[
        str | None, typer.Option(help="Encoding of text files, such as cp1251.")
    ] = None,
) -> None:
    """Predict classes or values for files, with a run's saved model.

    \b
    Example:
      flowerbed predict runs/speech-fedavg hello.wav goodbye.mp3
    """
    from flowerbed.inference import output, prediction

    predictions = prediction.predict(run, files, encoding)
    typer.echo(output.as_json(predictions) if as_json else output.as_lines(predictions))
