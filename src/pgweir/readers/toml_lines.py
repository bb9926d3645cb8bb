"""The line of each key in a TOML document, which `tomllib` does not keep."""

import re
from typing import Final

type KeyPath = tuple[str | int, ...]

_TOKEN: Final = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|\#[^\n]*|[][{}=,.\n]|[^][{}=,.\s"'\#]+''',
    re.DOTALL,
)


def key_lines(text: str) -> dict[KeyPath, int]:
    """For valid TOML: where each table and key first appears, by its path from the root. Arrays add an index."""
    lines: dict[KeyPath, int] = {}
    latest: dict[KeyPath, int] = {}  # The last index of each array of tables.
    table: KeyPath = ()
    nesting: list[KeyPath] = []  # Open inline tables, and the current element of open arrays.
    in_array: list[bool] = []
    key: list[str] = []
    value: KeyPath | None = None  # The path of the value that is being read, if one is.
    brackets, line = 0, 1
    for token in _TOKEN.findall(text):
        if token == "\n":
            if not nesting:
                value, brackets = None, 0
        elif token[0] == "#":
            pass
        elif value is None and token == "[":
            brackets += 1
        elif value is None and token == "]" and key:
            table = ()
            for depth, name in enumerate(key, 1):
                table += (name,)
                lines.setdefault(table, line)
                if depth == len(key) and brackets == 2:
                    latest[table] = latest.get(table, -1) + 1
                if table in latest:
                    table += (latest[table],)
            lines[table] = line
            key = []
        elif token == "=":
            value = nesting[-1] if nesting else table
            for name in key:
                value += (name,)
                lines.setdefault(value, line)
            key = []
        elif value is not None and token in "[{":
            lines.setdefault(value, line)
            in_array.append(token == "[")
            nesting.append((*value, 0) if token == "[" else value)
            value = nesting[-1] if token == "[" else None
        elif token == ",":
            *array, index = nesting[-1]
            if in_array[-1]:
                nesting[-1] = (*array, int(index) + 1)
            value = nesting[-1] if in_array[-1] else None
        elif token in "]}" and nesting:
            in_array.pop()
            value = nesting.pop()
        elif value is None and token not in ".]":
            key.append(token.strip("\"'"))
        line += token.count("\n")
    return lines
