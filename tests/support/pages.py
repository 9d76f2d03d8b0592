"""Reads the README and the docs."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def commands(page):
    """Return the arguments of each `flowerbed` line in the page's blocks."""
    text = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    lines = re.findall(r"^ *(?:\$ )?flowerbed (.*)$", text, re.MULTILINE)
    split = (shlex.split(line, comments=True) for line in lines)
    return [list(takewhile(lambda word: word not in ("&&", "|"), words)) for words in split]
