"""The one way in: paths to stacks."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from msgspec import structs

from pgweir.readers import scenario as scenarios
from pgweir.readers.environments import environment_in
from pgweir.readers.files import MAX_BYTES, read_text
from pgweir.readers.scenario import Scenario
from pgweir.stack import InputError, Note, Stack, Value
from pgweir.stack.providers import estimated

PROJECT_FILE: Final = "pgweir.toml"
STDIN: Final = "<stdin>"

_SCENARIO_TABLE: Final = re.compile(r"^\[\[?(?:service|postgres)\]|^\[\[pgbouncer\]|^sources *= *\[", re.MULTILINE)


class NothingFound(InputError):
    """The paths hold nothing about PostgreSQL."""


def read_stacks(paths: Sequence[Path]) -> list[Stack]:
    """A stack for each alternative that the paths describe, the likeliest to be production first.

    Each scenario stands alone, and so does a folder with a pgweir.toml. All the other paths are read together, and
    `-` is standard input.
    """
    stacks: list[Stack] = []
    others: list[Path] = []
    texts: dict[str, str] = {}
    for path in dict.fromkeys(paths):
        if os.path.isfile(path / PROJECT_FILE):  # noqa: PTH113 (Path.is_file raises for some bad paths.)
            stacks += _scenario(path / PROJECT_FILE, implied=[path])
        elif path.suffix.lower() == ".toml":
            stacks += _scenario(path, implied=[path.parent] if path.name == PROJECT_FILE else [])
        elif path.is_dir():
            others.append(path)
        else:
            name, text = (STDIN, _standard_input()) if str(path) == "-" else (str(path), read_text(path))
            if _SCENARIO_TABLE.search(text) and "apiVersion" not in text:
                stacks += _over_sources(Scenario.parse(text, name), path.parent, [])
            else:
                texts[name] = text
    if others or texts:
        stacks += map(estimated, _repository(others, texts))
    return stacks


def read_stack(*paths: Path | str) -> Stack:
    """The stack that the paths describe; of several alternatives, the likeliest to be production."""
    return read_stacks([Path(path) for path in paths])[0]


def stack_from_tables(tables: object) -> Stack:
    """A scenario that arrived as data. It can name no file."""
    scenario = Scenario(tables)
    if scenario.own.sources:
        raise InputError("can be used only in a scenario file", key="sources")
    return estimated(scenario.resolve())


def _standard_input() -> str:
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES >> 20} MiB", STDIN)
    if b"\0" in data:
        raise InputError("is not UTF-8 text", STDIN)
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _repository(folders: Sequence[Path], texts: dict[str, str]) -> list[Stack]:
    from pgweir.readers.repository import read_repository  # A plain scenario does not pay for these imports.

    stacks, reasons = read_repository(folders, texts)
    if not stacks:
        why = "".join(f"\n  {reason}" for reason in reasons[:10])
        raise NothingFound(f"holds nothing about PostgreSQL connections{why}", ", ".join([*map(str, folders), *texts]))
    return stacks


def _scenario(path: Path, implied: list[Path]) -> list[Stack]:
    return _over_sources(Scenario.parse(read_text(path, scenarios.MAX_BYTES), str(path)), path.parent, implied)


def _over_sources(scenario: Scenario, folder: Path, implied: list[Path]) -> list[Stack]:
    """The scenario's tables describe one alternative. The others are reported as they are, unless it chooses."""
    own = scenario.own
    try:
        paths = [_source(folder, source, own.sources) for source in own.sources.value] if own.sources else implied
        texts = {str(path): read_text(path) for path in paths if not path.is_dir()}
        found = _repository([path for path in paths if path.is_dir()], texts) if paths else []
    except NothingFound:
        if own.sources or not (own.services or own.poolers or own.servers):
            raise
        found = []
    if not found:
        return [estimated(scenario.resolve())]
    if own.environment:
        found = [choose_environment(found, own.environment)]
    described = max(found, key=lambda stack: len(_names(stack) & _names(own)))
    stack = scenario.resolve(_joinable(described, own))
    if not (described.servers or own.servers or stack.poolers):  # The sources' services connect to some other one.
        stack = stack.with_(servers=None)
    stack = structs.replace(stack, notes=(Note("read", own.origin.file or "", "scenario"), *stack.notes))
    others = (other.with_(ignores=own.ignores) for other in found if other is not described)
    return [estimated(each) for each in (stack, *others)]


def _source(folder: Path, source: str, listed: Value[tuple[str, ...]]) -> Path:
    path = os.path.normpath(folder / source)
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path} does not exist", listed.origin.file, listed.origin.line, "sources")
    return Path(path)


def choose_environment(found: Sequence[Stack], wanted: Value[str]) -> Stack:
    """By its whole name, else by a part of that, else by another word for the same environment."""
    word = wanted.value.strip()
    part = re.compile(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", re.IGNORECASE)
    meant = environment_in(word) if word.isalpha() else ""
    matches = [
        *(stack for stack in found if stack.name == word),
        *(stack for stack in found if part.search(stack.name)),
        *(stack for stack in found if meant and environment_in(stack.name) == meant),
    ]
    if matches:
        return matches[0]
    if len(found) == 1 and not environment_in(found[0].name) and environment_in(word):
        return found[0]  # Files that name no environment serve every one.
    names = ", ".join(f'"{stack.name}"' for stack in found[:10])
    raise InputError(f"expected one of {names}", wanted.origin.file, wanted.origin.line, "environment")


def _names(stack: Stack) -> set[str]:
    return {part.name for part in stack.servers + stack.poolers + stack.services if part.name}


def _joinable(stack: Stack, own: Stack) -> Stack:
    """Where the files show nothing to connect to, what the scenario declares is what their services connect to."""
    if stack.poolers or not (own.poolers or (own.servers and not stack.servers)):
        return stack
    return stack.replacing(*(one.with_(via=None) for one in stack.services if one.via and not one.via.known))
