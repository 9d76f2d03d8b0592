"""Sets tables and figures in LaTeX, needing only the graphicx package."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from flowerbed_server.analysis.presentation import Presentation
from flowerbed_server.reports.export.captions import MARK, Caption
from flowerbed_server.reports.tables import Table, TableCell
from flowerbed_server.wording import printable, some_of

ROWS_A_FLOAT = 20  # a float cannot break across pages

_WIDEST_COLUMN_INCHES = 5
_HEAD = f"% {MARK}. It needs \\usepackage{{graphicx}}.\n"
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%#_{}"},
    **{letter: f"$\\{n.title() if letter.isupper() else n}$" for letter, n in _GREEK.items()},
    "$": r"$\$$",  # outside maths it may come from a bitmap font, which publishers refuse
    '"': r'\texttt{"}',
    "`": r"\`{}",
    # Braced, since after \\ these would be read as its arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
    "…": r"\dots{}",
    "†": r"$\dagger$",
    "T_f": "$T_f$",
    "T_s": "$T_s$",
    "ε": r"$\varepsilon$",
    "µ": r"$\mu$",
    "²": "$^2$",
    "°": r"$^\circ$",
    "·": r"$\cdot$",
    "÷": r"$\div$",
    "≤": r"$\leq$",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≈": r"$\approx$",
    "≥": r"$\geq$",
    "−": "$-$",
    "∞": r"$\infty$",
}
_SPECIAL = re.compile(r"\bT_[fs]\b|" + "|".join(re.escape(k) for k in _ESCAPES if len(k) == 1))


# Latin letters that LaTeX's default font encoding lacks.
_NOT_IN_OT1 = "ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ"


def escaped(text: str) -> str:
    text = unicodedata.normalize("NFC", text)  # pdfLaTeX stops at an accent that stands apart
    text = _SPECIAL.sub(lambda found: _ESCAPES[found[0]], printable(text, 20_000))
    text = re.sub(r"(?<![\w.-])-(?=\d)", "$-$", text)
    return re.sub(r"-(?=-)", "-{}", text).replace("–", "--").replace("—", "---")


def font_warnings(sources: Iterable[str]) -> list[str]:
    """Any letter outside ASCII that is left in a source must be one that pdfLaTeX can build."""
    lacking = sorted(
        character
        for character in set().union(*sources)
        if not character.isascii() and (character in _NOT_IN_OT1 or not "À" <= character <= "ž")
    )
    if not lacking:
        return []
    return [
        f"Plain pdfLaTeX cannot set {some_of(lacking, 8)}. Use --name, or a Unicode engine with a "
        "font that has them."
    ]


def figure(name: str, caption: Caption, style: Presentation) -> str:
    """Return a float for `figures/NAME.pdf`. Its caption has what the picture leaves out."""
    kind = "figure*" if style.width_inches > _WIDEST_COLUMN_INCHES else "figure"
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering",
        rf"\includegraphics[width=\linewidth]{{figures/{name}}}",
        rf"\caption{{{escaped(f'{caption.title}.' if style.captions else str(caption))}}}",
        rf"\label{{fig:{name}}}",
        rf"\end{{{kind}}}",
    ]
    return _HEAD + "\n".join(lines) + "\n"


def typeset(table: Table, note: str) -> str:
    starts = range(0, len(table.rows), ROWS_A_FLOAT)
    return _HEAD + "\n".join(_float(table, start, note) for start in starts)


def _float(table: Table, start: int, note: str) -> str:
    sides = "l" * table.name_columns + "r" * (len(table.head) - table.name_columns)
    kind = "table*" if len(sides) > 4 else "table"
    rows = table.rows[start : start + ROWS_A_FLOAT]
    body = [
        _row([TableCell(""), *row[1:]] if place and row[0] == rows[place - 1][0] else row, sides)
        for place, row in enumerate(rows)
    ]
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering\small",
        rf"\caption{{{escaped(table.title)}{' (continued)' if start else ''}}}",
        *([] if start else [rf"\label{{tab:{table.key}}}"]),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{sides}}}",
        *(r"\hline", _row(table.head, sides), r"\hline", *body, r"\hline"),
        r"\end{tabular}}",
        *[rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escaped(note)}}}"] * bool(note),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[TableCell], sides: str) -> str:
    return " & ".join(map(_cell, cells, sides)) + r" \\"


def _cell(cell: TableCell, side: str) -> str:
    if not cell.below:
        return escaped(cell.text)
    lines = rf"{escaped(cell.text)}\\[-2pt]{{\scriptsize {escaped(cell.below)}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}"
