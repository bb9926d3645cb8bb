"""Plain text for a terminal: headings, tables, labelled lines and findings, wrapped to its width.

Each helper returns text with `click.style` colours and no final line break; `cli.options.show` prints it.
"""

import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Final

import click

from pgweir.analysis.words import duration, listed, number, percent, plural
from pgweir.stack import Finding, Severity

__all__ = [
    "COLOURS", "blocks", "duration", "finding", "heading", "labelled", "listed", "location", "number", "percent",
    "plural", "pointer", "printable", "table", "tally", "width", "wrap",
]  # fmt: skip

COLOURS: Final = {"error": "red", "warning": "yellow", "note": "cyan", "ok": "green"}

_CONTROL: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_ARITHMETIC: Final = re.compile(r" [x+-] .* = ")
_BETWEEN_TERMS: Final = re.compile(r" (?=[x+-] |= (?:at least )?[0-9])|(?<=[;:,]) (?![^(]*\))")
_BEFORE_UNIT: Final = re.compile(r"(?<=[0-9]) (?=m?s\b)")
_GLUE: Final = "\0"
_LONGEST_LABEL: Final = 18


def width() -> int:
    """The terminal's, within what reads well; 80 in a pipe."""
    return max(40, min(shutil.get_terminal_size().columns, 120))


def printable(text: str) -> str:
    """One line with no control characters: names come from users' files, and must not drive the terminal."""
    return _CONTROL.sub(" ", text)


def wrap(text: str, first: str = "", rest: str | None = None) -> str:
    """Unstyled `text` after the prefix `first`, which may be styled. Later lines start with `rest`, or align."""
    lead = " " * len(click.unstyle(first))
    text = _BEFORE_UNIT.sub(_GLUE, printable(text))
    if _ARITHMETIC.search(text):  # It is broken between its terms, so that each figure stays with its origin.
        terms = _BETWEEN_TERMS.split(text)
        text = " ".join(term.replace(" ", _GLUE) if len(lead + term) <= width() else term for term in terms)
    lines = textwrap.fill(
        text,
        width(),
        initial_indent=lead,
        subsequent_indent=lead if rest is None else rest,
        break_long_words=False,  # A path stays whole, so that it can be clicked.
        break_on_hyphens=False,
    )
    return (first + lines[len(lead) :].replace(_GLUE, " ")).rstrip()


def heading(text: str) -> str:
    return click.style(wrap(text), bold=True)


def blocks(*parts: str) -> str:
    """The parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))


def labelled(lines: Iterable[tuple[str, str]], indent: int = 2) -> str:
    """`label: text` lines, with the texts aligned."""
    pairs = [(printable(label) + ":" if label else "", text) for label, text in lines]
    column = max((len(label) for label, _ in pairs if len(label) <= _LONGEST_LABEL), default=0)
    margin = " " * indent
    return "\n".join(
        wrap(text, margin + click.style(label.ljust(column), dim=True) + " ", margin + " " * max(2, column + 1))
        for label, text in pairs
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "", indent: int = 0) -> str:
    """Columns of cells, which may be styled. `align` has `<` or `>` for each; by default only the first is `<`."""
    body = [[title and click.style(title, dim=True) for title in header], *rows]
    cells = [[_cell(text) for text in row] for row in body]
    widths = [max(size for _, size in column) for column in zip(*cells, strict=True)]
    sides = (align or "<").ljust(len(header), ">")

    def line(row: list[tuple[str, int]]) -> str:
        padded = (
            text + " " * (room - size) if side == "<" else " " * (room - size) + text
            for (text, size), room, side in zip(row, widths, sides, strict=True)
        )
        return (" " * indent + "  ".join(padded)).rstrip()

    return "\n".join(map(line, cells))


def _cell(text: str) -> tuple[str, int]:
    bare = click.unstyle(text)
    return text if bare.isprintable() else printable(bare), len(bare)


def location(found: Finding) -> str:
    """`file:line`, and what stands there."""
    return f"{found.file}{f':{found.line}' if found.line else ''}  {found.source}".rstrip()


def pointer(found: Finding) -> str:
    return wrap(location(found), click.style("  --> ", fg="blue"))


def finding(found: Finding) -> str:
    """The consequence, the line to edit, the arithmetic and the help."""
    label = click.style(f"{found.severity}[{found.rule}]", fg=COLOURS[found.severity], bold=True)
    lines = [wrap(found.message, f"{label}: ", "    ")]
    if found.file:
        lines.append(pointer(found))
    details = [*found.workings, *([("help", found.help)] if found.help else [])]
    return "\n".join([*lines, labelled(details)] if details else lines)


def tally(findings: Iterable[Finding]) -> str:
    """Such as "1 error, 2 warnings", or "no findings"."""
    severities = [found.severity for found in findings]
    counts = (plural(severities.count(severity), severity) for severity in Severity if severity in severities)
    return ", ".join(counts) or "no findings"
