"""Names a sweep's conditions by the values that the grid gave them."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping

_LONGEST_SLUG = 80


class Labels:
    """A label depends only on earlier conditions, so it stays when a grid grows at its end."""

    def __init__(self) -> None:
        self.former: dict[str, str] = {}  # by label: what release 0.1.0 called the condition
        self._words: dict[str, list[str]] = {}

    def add(self, values: Mapping[str, object]) -> str:
        """`values` has the condition's value for each of the grid's dotted keys."""
        pairs = [(key.rpartition(".")[2], value) for key, value in values.items()]
        words, all_words = list(_words(pairs, skip={"code"})), list(_words(pairs))
        label = slug("-".join(words)) or "base"
        if (taken_by := self._words.get(label)) is not None:
            own = (word for word in all_words if slug(word) not in map(slug, taken_by))
            label = f"{label}-{slug('-'.join(own))}".rstrip("-")
        label = _numbered(label, self._words)
        self._words[label] = all_words
        self.former[label] = _numbered(slug("-".join(all_words)) or "base", {*self.former.values()})
        return label


def slug(words: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", words.lower())[:_LONGEST_SLUG].strip("-.")


def _numbered(label: str, taken: Container[str]) -> str:
    candidates = (label if n == 1 else f"{label}-{n}" for n in itertools.count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def _words(pairs: Iterable[tuple[str, object]], skip: Container[str] = ()) -> Iterator[str]:
    """`skip` has keys to leave out of sections."""
    for key, value in pairs:
        if isinstance(value, dict):
            yield from _words((pair for pair in value.items() if pair[0] not in skip), skip)
        elif isinstance(value, str) and not re.fullmatch(r"[\d.]+", value):
            yield value.rpartition("/")[2].rpartition(":")[2]  # a file, or the user's class
        else:
            yield f"no-{key}" if value is None else f"{key.partition('_')[0]}{value}"
