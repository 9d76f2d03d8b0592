"""`flowerbed-predict`: labels files on a board, with the model that was deployed to it."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from flowerbed.errors import FlowerbedError
from flowerbed.printing import printable


def main(argv: Sequence[str]) -> int:
    """The first argument is the model's folder, which the command's script gives."""
    parser = argparse.ArgumentParser(
        "flowerbed-predict",
        description="Predict classes or values for files, with this board's deployed model.",
        epilog="Example: flowerbed-predict hello.wav goodbye.mp3",
    )
    add = parser.add_argument
    add("files", metavar="FILE", type=Path, nargs="*", help="the files to label")
    add("--json", action="store_true", help="print JSON, with every class's probability")
    add("--encoding", help="encoding of text files, such as cp1251")
    add("--stdin", action="store_true", help="keep the model loaded, and read a file name a line")
    add("--about", action="store_true", help="show which model this is, and its ε")
    folder, options = Path(argv[0]), parser.parse_args(argv[1:])
    if bool(options.files) + options.stdin + options.about != 1:
        parser.error("give files to label, or --stdin, or --about")
    try:
        return _describe(folder, options) if options.about else _label(folder, options)
    except FlowerbedError as error:
        return _complain(error)


def _describe(folder: Path, options: argparse.Namespace) -> int:
    from flowerbed.inference.deployment import read_description

    about = read_description(folder)
    lines = [
        f"Run: {about.run}",
        f"Model: {about.id}",
        f"Task: {about.task}",
        f"ε: {about.privacy}",
    ]
    text = "\n".join(printable(line, 4096) for line in (*lines, *about.privacy_notes))
    print(about.model_dump_json(indent=2) if options.json else text)
    return 0


def _label(folder: Path, options: argparse.Namespace) -> int:
    from flowerbed.inference.deployment import deployed_model
    from flowerbed.inference.output import as_json, as_lines
    from flowerbed.inference.prediction import predict_with
    from flowerbed.training.machine import use_threads

    task, model = deployed_model(folder)
    use_threads(None)
    names = (os.fsdecode(line.rstrip(b"\r\n")) for line in sys.stdin.buffer)
    batches = ([Path(name)] for name in names if name) if options.stdin else [options.files]
    status = 0
    for files in batches:
        try:
            found = predict_with(task, model, files, options.encoding)
        except (FlowerbedError, OSError) as error:
            status = _complain(error)
            continue
        indent = None if options.stdin else 2
        print(as_json(found, indent) if options.json else as_lines(found), flush=True)
    return status


def _complain(error: FlowerbedError | OSError) -> int:
    if isinstance(error, OSError):
        error = FlowerbedError(f"{error}. Give files that this user can read.")
    print(f"Error: {printable(str(error), 4096)}", file=sys.stderr)
    return error.exit_status


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGPIPE):  # end quietly, as a filter does
        signal.signal(number, signal.SIG_DFL)
    sys.exit(main(sys.argv[1:]))
