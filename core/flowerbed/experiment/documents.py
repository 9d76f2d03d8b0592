"""Parses the YAML that users write, within limits and with errors that name the line."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

from flowerbed.decoding import open_text
from flowerbed.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000  # with aliases expanded

_TAG = "tag:yaml.org,2002:"
# Where YAML would make False of the class `no`, and 1 of the folder `01`.
_HOLDS_NAMES = re.compile(
    r"name|folds|(?:base\.|grid\.)?task\.(?:data|classes|categories\..+|partition\.\w+_speakers)"
)
_SWITCH = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")


class _SwitchResolver(VersionedResolver):
    """To YAML 1.2, `augment: no` is text, which a task of the user's would take as true."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_switch = kind is ScalarNode and implicit[0] and _SWITCH.fullmatch(value)
        return super().resolve(kind, "true" if is_switch else value, implicit)


class _TabScanner(Scanner):
    """YAML allows tabs between a key, its value and a comment. The library does not."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            self.reader.forward()
            super().scan_to_next_token()


def dump_yaml(document: object) -> str:
    """Write what YAML 1.1 and 1.2 read alike, since users load these files with either."""
    import yaml

    class Dumper(yaml.SafeDumper):
        """Also quotes the text that only YAML 1.2 takes for a number, such as 1e5."""

    number = re.compile(r"[-+]?(0o)?\.?\d[\d_]*\.?[\d_]*([eE][-+]?\d+)?$")
    Dumper.add_implicit_resolver(f"{_TAG}float", number, list("-+0123456789."))
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def read_yaml(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path; `flowerbed init` writes examples.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} kB. Is it the right file?")
    try:
        with open_text(path) as file:
            return parse_yaml(file.read(MAX_BYTES), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


def parse_yaml(written: str, source: str, dotted: str = "") -> object:
    """`dotted` is the key whose value this is, if it is not a whole file."""
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda m: m[0].replace("\xa0", " ").expandtabs(4), written)
    text = re.sub(r"(?m)^( *[\w.-]+:)\xa0", r"\1 ", text)  # as copied from a web page
    parser = YAML(typ="safe", pure=True)
    parser.Scanner, parser.Resolver, parser.max_depth = _TabScanner, _SwitchResolver, MAX_DEPTH + 1
    try:
        if (root := parser.compose(text)) is None:
            return None
        _prepare(root, source, dotted, 0, itertools.count())
        return _unshared(parser.constructor.construct_document(root))
    except MaxDepthExceededError:
        raise InputError(f"{source} nests deeper than {MAX_DEPTH} levels. Flatten it.") from None
    except MarkedYAMLError as error:
        raise InputError(f"{source}{_explained(error, written)}") from None
    except YAMLError:
        raise InputError(f"{source} is not YAML text. Save it as plain UTF-8.") from None
    except (ValueError, LookupError, AttributeError, TypeError, AssertionError):
        raise InputError(
            f"{source} has a value that does not match its !!tag, or a wrong \\ escape. Correct it."
        ) from None


def _explained(error: MarkedYAMLError, written: str) -> str:
    problem = str(error.problem)
    if problem.startswith("but "):  # the second half of a sentence
        problem = f"{error.context}, {problem}"
    line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    is_mixed = {"\t", " "} <= {each[0] for each in written.splitlines() if each.strip()}
    tabs = " Some lines are indented with tabs and others with spaces; use one." if is_mixed else ""
    return f"{line}: {problem}. Check the indentation, brackets and quotes there.{tabs}"


def _prepare(node: Node, source: str, dotted: str, depth: int, seen: Iterator[int]) -> None:
    """Check the limits with aliases expanded, and give each value its type."""
    if next(seen) > MAX_VALUES or depth > MAX_DEPTH:
        raise InputError(
            f"{source} expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
            "Remove aliases (*name) that repeat each other."
        )
    if isinstance(node, SequenceNode):
        for item in node.value:
            _prepare(item, source, dotted, depth + 1, seen)
    elif isinstance(node, MappingNode):
        _check_keys(node, source)
        for key, value in node.value:
            inner = dotted
            if key.tag != f"{_TAG}merge":
                key.tag, inner = f"{_TAG}str", f"{dotted}.{key.value}".removeprefix(".")
            _prepare(value, source, inner, depth + 1, seen)
    elif _HOLDS_NAMES.fullmatch(dotted) and node.tag != f"{_TAG}null":
        # A task of the user's may take its classes as numbers.
        if not (dotted.endswith("classes") and re.fullmatch(r"0|-?[1-9]\d*", node.value)):
            node.tag = f"{_TAG}str"
    elif node.tag in (f"{_TAG}timestamp", f"{_TAG}value"):
        node.tag = f"{_TAG}str"


def _check_keys(mapping: MappingNode, source: str) -> None:
    """The library's own check passes over a mapping that has a merge key (<<)."""
    keys = set()
    for key, _ in mapping.value:
        where = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, ScalarNode):
            raise InputError(f"{where}: a key must be a word. Quote text that holds braces.")
        if key.value in keys:
            raise InputError(f"{where}: '{key.value[:100]}' is given twice. Keep one.")
        keys.add(key.value)


def _unshared(value: object) -> object:
    """Copy what aliases share, so that `--set` changes one place only."""
    if isinstance(value, dict):
        return {str(key): _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value
