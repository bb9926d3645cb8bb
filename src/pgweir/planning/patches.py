"""A changed stack as a unified diff against the files that the original was read from. No file is written."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Final

import tomlkit

from pgweir.planning.differences import Difference, differences
from pgweir.planning.hunks import can_show, unified
from pgweir.planning.records import Patch
from pgweir.planning.snippets import native_text, snippets
from pgweir.stack import NEVER, UNLIMITED, Pooler, Server, Service, Stack

_TABLES: Final = {Service: "service", Pooler: "pgbouncer", Server: "postgres"}
_NUMBER: Final = r"(?<![\w.])(?:PT)?(\d[\d_]*(?:\.\d+)?)(?![\d.])"
_TIMEOUT_UNITS: Final = (1e-3, 1.0, 60.0, 3600.0)


def patch(original: Stack, changed: Stack) -> Patch:
    """Each change goes to the line that its old value came from. What has no such line also comes as a snippet."""
    files = _Files()
    scenario = original.origin.file if str(original.origin.file).endswith(".toml") else None
    changes = list(differences(original, changed))
    unplaced = [change for change in changes if not files.place(change)]
    if scenario and (lines := files.lines(scenario)):
        # A value that stands in a real file is for that file's owner to change: the scenario must not hide it.
        mine = [change for change in unplaced if not change.before or change.before.origin.file in (None, scenario)]
        files.edited[scenario] = _edit_scenario("".join(lines), mine, original).splitlines(keepends=True)
    return Patch(*files.diff(), snippets(unplaced, changed))


class _Files:
    def __init__(self) -> None:
        self.edited: dict[str, list[str]] = {}
        self._read: dict[str, list[str]] = {}
        self._claimed: dict[tuple[str, int, str], object] = {}
        self._added: dict[tuple[str, int], list[str]] = defaultdict(list)

    def lines(self, file: str) -> list[str]:
        """Exactly as they are, line ends and byte order mark included, or the diff would not apply."""
        if file not in self._read:
            try:
                with Path(file).open(encoding="utf-8", errors="surrogateescape", newline="\n") as stream:
                    self._read[file] = stream.readlines()
            except OSError:
                self._read[file] = []
        return self._read[file]

    def place(self, change: Difference) -> bool:
        """Make a change in the program's own file, if there is a line for it."""
        before = change.before
        at = before.origin if before else change.home
        if not (at and at.file and at.line) or at.file.endswith(".toml"):
            return False
        lines = self.lines(at.file)
        if not can_show(lines, at.line):
            return False
        edited = self.edited.setdefault(at.file, list(lines))
        line = edited[at.line - 1]
        if before is None:
            return self._add(change, at.file, at.line, line)
        claim = (at.file, at.line, at.key)
        if claim in self._claimed:  # Several services read this line.
            return bool(self._claimed[claim] == change.value)
        if (replaced := _replace(line, change)) is None:
            return False
        edited[at.line - 1], self._claimed[claim] = replaced, change.value
        return True

    def _add(self, change: Difference, file: str, number: int, line: str) -> bool:
        """Only in pgbouncer.ini is the place of a new setting certain."""
        setting = change.address[-1]
        body = line.rstrip("\r\n")
        if not isinstance(change.part, Pooler) or (text := native_text(change)) is None or body == line:
            return False
        if len(change.address) == 1 and body.strip("\ufeff \t") == "[pgbouncer]":
            self._added[file, number].append(
                f"{body[: body.index('[')].lstrip('\ufeff')}{setting} = {text}{line[len(body) :]}"
            )
        elif len(change.address) == 3 and re.match(rf"\s*{re.escape(change.address[1])}\s*=", body):
            self.edited[file][number - 1] = f"{body.rstrip()} {setting}={text}{line[len(body) :]}"
        else:
            return False
        return True

    def diff(self) -> tuple[str, str]:
        for (file, number), added in sorted(self._added.items(), reverse=True):
            self.edited[file][number:number] = added
        paths = {file: Path(file).resolve() for file, lines in self.edited.items() if lines != self._read[file]}
        root = Path.cwd()
        if not all(path.is_relative_to(root) for path in paths.values()):
            root = Path(os.path.commonpath([path.parent for path in paths.values()]))
        lines: list[str] = []
        for file, path in sorted(paths.items()):
            lines += unified(path.relative_to(root).as_posix(), self._read[file], self.edited[file])
        return "".join(lines), "." if root == Path.cwd() else str(root)


def _replace(line: str, change: Difference) -> str | None:
    """The line with its value changed, in the unit that it is written in; None if the value is not plainly there."""
    before = change.before
    assert before is not None
    if not before.known or change.address[-1] in ("via", "server"):  # A link is read from a host, not written as one.
        return None
    old, new, key = before.value, change.value, before.origin.key
    if isinstance(change.part, Service) and isinstance(change.was, Service) and "overflow" in key.lower():
        old, new = old - change.was.pool.max_idle.value, new - change.part.pool.max_idle.value
    found = re.search(rf"(?<![\w-]){re.escape(key)}(?![\w-])", line) if key else None
    start = found.end() if found else 0
    if isinstance(old, str) and isinstance(new, str):
        word = re.compile(rf"\b{re.escape(old)}\b", re.IGNORECASE).search(line, start)
        return word and line[: word.start()] + new + line[word.end() :]
    if isinstance(new, bool) or not isinstance(new, int | float) or new == NEVER or old == NEVER:
        return None
    if isinstance(new, int) and new >= UNLIMITED:
        return None
    for literal in re.compile(_NUMBER).finditer(line, start):
        written = float(literal[1].replace("_", ""))
        for unit in _TIMEOUT_UNITS if isinstance(new, float) and old else (1.0,):
            # A pooler's times may have fractions. Elsewhere a whole number is safe in every syntax.
            if abs(written * unit - old) < 1e-9 and ((new / unit).is_integer() or isinstance(change.part, Pooler)):
                return f"{line[: literal.start(1)]}{new / unit:.10g}{line[literal.end(1) :]}"
    return None


def _edit_scenario(text: str, changes: list[Difference], original: Stack) -> str:
    bare = text.removeprefix("\ufeff")
    document = tomlkit.parse(bare.replace("\r\n", "\n"))
    for change in changes:
        table = _table(document, change, original)
        if change.address[0] == "databases" and isinstance(change.was, Pooler) and not change.was.databases:
            table.setdefault("databases", tomlkit.inline_table()).setdefault("*", tomlkit.inline_table())
        for step in change.address[:-1]:
            table = table.setdefault(step, tomlkit.inline_table())
        table[change.address[-1]] = change.written
    edited = tomlkit.dumps(document)
    return text[: len(text) - len(bare)] + (edited.replace("\n", "\r\n") if "\r\n" in text else edited)


def _table(document: tomlkit.TOMLDocument, change: Difference, original: Stack) -> Any:
    """The scenario's table for a service, pooler or server; it is added if the scenario has none."""
    key, name = _TABLES[type(change.part)], change.part.name
    present: Any = document.get(key, [])
    tables = [present] if isinstance(present, dict) else list(present)
    namesakes = [
        part.name
        for part in (*original.services, *original.poolers, *original.servers)
        if type(part) is type(change.part)
    ]
    for table in tables:
        if table.get("name", namesakes[0] if len(namesakes) == 1 else change.part.default_name).strip() == name:
            return table
    added = tomlkit.table().add("name", name)
    if isinstance(present, dict) or not present:
        document[key] = tomlkit.aot()
        present = document[key]
        present.extend(tables)
    present.append(added)
    return present[-1]
