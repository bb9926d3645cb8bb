"""A container's files and variables, in the form that the readers of pgbouncer.ini and postgresql.conf take."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import structs

from pgweir.readers.config_files import Disk, Files, Source
from pgweir.readers.deploy.model import Container
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import HOLE, Env, Text
from pgweir.readers.tree import Tree, folder_of, name_of
from pgweir.stack import Origin

_REFERENCE = re.compile(r"\$\{\w+[^}]*\}|\$[A-Z_]{2}\w*")


class _Embedded(Source, frozen=True):
    """Text whose lines do not follow one another in a file: it was quoted, encoded or filled in."""

    whole: Text = Text("")

    def lines(self) -> Iterator[tuple[str, Origin]]:
        for line in self.whole.lines():
            _, last = line.pieces[-1] if line.pieces else (0, line)
            is_setting = line.pieces and re.fullmatch(r"\w+ *= *'?[0-9]+", line.value)
            yield as_template(line).strip(), last.origin() if is_setting else line.place


def as_template(text: Text) -> str:
    """Those readers know a gap by its placeholder."""
    return text.value.replace(HOLE, "${...}")


def setting(text: Text) -> tuple[str, Origin]:
    """A variable's or a flag's value, and its origin. It is quoted only if it is a plain number or word."""
    value = as_template(text).strip() if text.known else "${...}"
    origin = text.origin(quote=bool(re.fullmatch(r"-?[0-9.]+ ?[a-zA-Z]{0,3}|session|transaction|statement", value)))
    return value, origin if origin.text or not origin.key else structs.replace(origin, text=f"{origin.key}: ...")


def source(text: Text, env: Env) -> Source:
    """With the variables that `envsubst` would fill in, where the container has them."""
    filled = text.substituted(_REFERENCE, lambda match: shell.expand(text.group(match), env))
    if filled.pieces or filled.source:
        return _Embedded(filled.value, text.file, text.line - 1, filled)
    if text.line == 1 and Path(text.file).is_file():
        return Source.read(Path(text.file))  # It keeps a byte order mark, which both programs refuse.
    return Source(text.value, text.file, text.line - 1)


class ContainerFiles(Files):
    """Looks among a container's mounts, and then near the file that asks."""

    def __init__(self, tree: Tree, container: Container) -> None:
        self._tree, self._container = tree, container

    def file(self, path: str, beside: str) -> Source | None:
        container = self._container
        text = container.file(self._tree, path) or container.file_called(self._tree, re.escape(name_of(path)))
        return source(text, container.env) if text else Disk().file(path.lstrip("/"), beside)

    def folder(self, path: str, beside: str) -> Mapping[str, Source] | None:
        container = self._container
        inside = (at for at in container.paths() if name_of(folder_of(at)) == name_of(path) and at.endswith(".conf"))
        found = {name_of(at): source(text, container.env) for at in inside if (text := container.file(self._tree, at))}
        return found or Disk().folder(path.lstrip("/"), beside)
