"""Scenarios that ship with pgweir. Each starts with a fault, and can be mended by moving its settings."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Final

from msgspec import Struct

from pgweir.readers.files import read_text
from pgweir.readers.scenario import Scenario
from pgweir.stack import InputError, Stack, nearest

_FOLDER: Final = Path(__file__).parent

_BY_LAYER: Final[Mapping[str, str]] = {
    "sizing": "fare-service two-hundred-handlers raising-pool-size wrong-setting-raised nested-acquire unread-result",
    "modes": "three-modes migration-lock",
    "multiplexing": "session-handlers session-behind-pools held-through-stream idle-in-transaction",
    "prepared": "prepared-statements prepared-old-pgbouncer prepared-cache",
    "stack": "fare-service-before fare-service-six-pods five-users two-queues pools-per-pair pooler-rollout autoscaling"
    " hidden-migration-pool workers-per-pod file-descriptors idle-timeout retry-storm",
}
_LAYER_OF: Final = {name: layer for layer, names in _BY_LAYER.items() for name in names.split()}


class Example(Struct, frozen=True):
    name: str
    title: str
    description: str
    layer: str
    """The id of the layer of the cascade that it is about."""
    path: Path


@cache
def catalog() -> list[Example]:
    """Every example, the main one first."""
    return [
        Example(name, stack.title.value, stack.description.value, layer, files(name)[0])
        for name, layer in _LAYER_OF.items()
        if (stack := load(name)).title and stack.description
    ]


def files(name: str) -> list[Path]:
    """An example's scenario, and then its companions: the files whose names extend its own."""
    if name not in _LAYER_OF:
        raise InputError(
            f"there is no example called {name}{nearest(name, _LAYER_OF) or '; pgweir examples lists them'}"
        )
    return [_FOLDER / f"{name}.toml", *sorted(_FOLDER.glob(f"{name}-*"))]


def load(name: str) -> Stack:
    """An example's stack. Its values cite the file by its name alone, as they would in a copy."""
    path = files(name)[0]
    return Scenario.parse(read_text(path), path.name).resolve()


def copy_out(name: str, folder: Path) -> list[Path]:
    """Write an example's files into a folder. If one is there with other content, nothing is written."""
    copies = {folder / path.name: path.read_bytes() for path in files(name)}
    try:
        for target, content in copies.items():
            if target.exists() and target.read_bytes() != content:
                raise InputError("already exists; remove it, or name another folder", str(target))
        folder.mkdir(parents=True, exist_ok=True)
        for target, content in copies.items():
            target.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(error.filename)) from None
    return list(copies)
