"""The one way in: paths to stacks."""

from collections.abc import Sequence
from pathlib import Path

from pgweir.readers import scenario
from pgweir.readers.files import read_text
from pgweir.readers.scenario import Scenario
from pgweir.stack import Stack


def read_stacks(paths: Sequence[Path]) -> list[Stack]:
    """A stack for each alternative that the paths describe, the likeliest to be production first."""
    return [Scenario.parse(read_text(path, scenario.MAX_BYTES), str(path)).resolve() for path in paths]


def read_stack(*paths: Path | str) -> Stack:
    """The stack that the paths describe; of several alternatives, the likeliest to be production."""
    return read_stacks([Path(path) for path in paths])[0]


def stack_from_tables(tables: object) -> Stack:
    """A scenario that arrived as data. It can name no file."""
    return Scenario(tables).resolve()
