"""Unified diffs that `git apply` accepts, and that show no line which may hold a secret."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Final, NamedTuple

_WORD: Final = r"(?:pass|pwd|secret|token|key|credential|dsn)"
_SECRET: Final = re.compile(
    rf"""{_WORD}\w*["']?\s*[=:,]\s*\S"""
    r"|://[^/\s]*@"
    r"|(?-i:(?<![\w+/])(?=[\w+/]*[a-z])(?=[\w+/]*[A-Z])(?=[\w+/]*\d)[A-Za-z\d+/]{32})",  # As base64 hides a URL.
    re.IGNORECASE,
)
_NAMES_SECRET: Final = re.compile(rf"[\s-]*name:.*{_WORD}", re.IGNORECASE)
_OPENS_SECRET: Final = re.compile(rf"""{_WORD}\w*["']?\s*[=:]\s*[|>(\\]?[-+]?\s*$""", re.IGNORECASE)


class _Row(NamedTuple):
    mark: str
    line: str
    old_number: int
    new_number: int


def can_show(lines: Sequence[str], number: int) -> bool:
    """Whether a line can be changed in a diff. Git does without the line before it, but needs the one after."""
    return number <= len(lines) and not (_secret(lines, number) or _secret(lines, number + 1))


def _secret(lines: Sequence[str], number: int) -> bool:
    """Whether a line may hold a secret. Its name may be on the line before or, in a Kubernetes `env`, the one after."""
    before, line, after = (lines[index] if 0 <= index < len(lines) else "" for index in range(number - 2, number + 1))
    if _SECRET.search(line) or (line.strip() and _OPENS_SECRET.search(before)):
        return True
    if line.lstrip().startswith("- value:"):
        return bool(_NAMES_SECRET.match(after))
    return line.lstrip().startswith("value:") and bool(_NAMES_SECRET.match(before))


def unified(name: str, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    yield f"--- a/{name}\n+++ b/{name}\n"
    for rows in _groups(old, new):
        for hidden, run in groupby(rows, key=lambda row: row.mark == " " and _secret(old, row.old_number)):
            if not hidden:
                yield from _hunk(list(run))


def _groups(old: Sequence[str], new: Sequence[str]) -> Iterator[list[_Row]]:
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        rows = []
        for tag, i1, i2, j1, j2 in group:
            if tag == "equal":
                rows += [_Row(" ", old[i], i + 1, i - i1 + j1 + 1) for i in range(i1, i2)]
            else:
                rows += [_Row("-", old[i], i + 1, j1 + 1) for i in range(i1, i2)]
                rows += [_Row("+", new[j], i2 + 1, j + 1) for j in range(j1, j2)]
        yield rows


def _hunk(rows: list[_Row]) -> Iterator[str]:
    old, new = (sum(row.mark != other for row in rows) for other in "+-")
    yield f"@@ -{rows[0].old_number},{old} +{rows[0].new_number},{new} @@\n"
    for mark, line, *_ in rows:
        yield mark + (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
