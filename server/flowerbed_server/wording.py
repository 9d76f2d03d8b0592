"""Formats numbers the same way in the terminal and in reports."""

import math
from collections.abc import Mapping, Sequence

from flowerbed.printing import printable as printable

ABSENT = "–"


def epsilon_text(epsilon: float, decimals: int = 2) -> str:
    """Round up, since an ε rounded down is a promise that was not kept."""
    if not math.isfinite(epsilon):
        return "∞"
    if 0 < epsilon < 0.1:
        decimals = max(decimals, 4)
    return f"{math.ceil(round(epsilon * 10**decimals, 9)) / 10**decimals:.{decimals}f}"


def cap_share_text(share: float, *, left: bool = False) -> str:
    """Round a share of a cap up, or down if it is what is left, so as never to promise room."""
    if not math.isfinite(share):
        return "∞"
    thousandths = (math.floor if left else math.ceil)(round(share * 1000, 6))
    return f"{thousandths / 1000:,.1%}"


def percent(share: float | None) -> str:
    return ABSENT if share is None else f"{share:.1%}"


def number(value: float | None, form: str = ".1f") -> str:
    return ABSENT if value is None else format(value, form)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms" if seconds else "0 s"
    if seconds <= 600:
        return f"{seconds:.{1 if seconds < 99.95 else 0}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5997 else f"{seconds / 3600:.1f} h"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def size(count_bytes: float | None) -> str:
    if count_bytes is None:
        return ABSENT
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count_bytes >= 0.9995 * scale:
            return f"{count_bytes / scale:.{1 if count_bytes < 10 * scale else 0}f} {unit}"
    return f"{count_bytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def reason_text(reason: str) -> str:
    return reason.replace("non_", "non-").replace("_", " ")


def reasons_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {reason_text(reason)}" for reason, count in counts.items())


def last_line(text: str) -> str:
    """Return the line of a traceback or log that names the cause, safe for a terminal."""
    return printable(text.strip().rpartition("\n")[2], 500)


def some_of(names: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
