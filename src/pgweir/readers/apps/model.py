"""What every application reader is given, and what it gives back."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from msgspec import Struct

from pgweir.readers.deploy.launch import Launch
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Env, Text
from pgweir.readers.tree import Tree, name_of
from pgweir.stack import NEVER, AppPool, Finding, Origin, Value

SOURCE: Final = (
    r".*\.(?:py|go|[cm]?[jt]s|java|kt|properties|prisma|csproj)|(?:application|database).*\.ya?ml|Cargo\.toml"
)


class Project:
    """A folder with one application's code: the files beneath it that no project inside it has."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree, self.folder = tree, folder
        self.files: dict[str, None] = {}
        self._answers: dict[Hashable, Any] = {}

    @cached_property
    def name(self) -> str:
        return Path(self.folder).resolve().name or "app"

    @cached_property
    def has_source(self) -> bool:
        """Whether there is more to it than a build file."""
        return bool(self.called(SOURCE) or self.named)

    def once[T](self, question: Hashable, answer: Callable[[], T]) -> T:
        """Many containers can run one project, so whatever takes a pass over its files is kept."""
        if question not in self._answers:
            self._answers[question] = answer()
        known: T = self._answers[question]
        return known

    def called(self, pattern: str) -> list[str]:
        matches = re.compile(pattern).fullmatch
        return self.once(("called", pattern), lambda: [file for file in self.files if matches(name_of(file))])

    def texts(self, pattern: str) -> list[Text]:
        return [text for file in self.called(pattern) if (text := self.tree.read(file, is_needed=False))]

    def holding(self, pattern: str, content: str) -> list[Text]:
        """The files so called in which `content` is found."""
        search = re.compile(content).search
        return self.once((pattern, content), lambda: [text for text in self.texts(pattern) if search(text.value)])

    @cached_property
    def named(self) -> list[str]:
        """Those of its files that the user named."""
        return [file for file in self.files if file in self.tree.named]


class Start(Struct, frozen=True):
    """One way in which a project is started."""

    project: Project
    env: Env
    launch: Launch
    findings: list[Finding]
    """Readers add to it."""

    @property
    def tree(self) -> Tree:
        return self.project.tree


class Client(Struct, frozen=True):
    """One pool in each process."""

    address: Address
    pool: AppPool
    label: str = ""
    """Tells it from the application's other pools."""
    traits: Mapping[str, Value[Any] | None] = {}
    """Further settings of its `Service`."""
    per_thread: bool = False
    """A thread holds one connection at most. In other libraries one request can hold several."""


def seconds(text: Text, unit: float = 1, *, zero: float = NEVER) -> Value[float]:
    """A bare number of `unit`s. Zero and below stand for `zero`, which most pools take as no limit."""
    if not re.fullmatch(r"\s*-?[0-9]{1,12}(?:\.[0-9]*)?\s*", text.value):
        return text.unknown(NEVER, f"{text.key or 'it'} is not a number" if text.known else "")
    value = float(text.value) * unit
    return Value(zero if value <= 0 else value if value <= 366 * 86400 else NEVER, text.origin())


def names(found: Iterable[tuple[str, Origin]]) -> Value[tuple[str, ...]] | None:
    """A list for a service, which points at its first member."""
    origins = dict(found)
    return Value(tuple(origins), next(iter(origins.values()))) if origins else None


def in_options(options: Text | None) -> list[tuple[str, Origin]]:
    """The parameters that libpq's `options` sends when it connects."""
    if not options:
        return []
    found = re.findall(r"(?:-c|--)(?:\s|%20|\+)*([a-z_.]+)(?:=|%3D)", options.value, re.IGNORECASE)
    return [(f"options.{name.lower()}", options.place) for name in found]
