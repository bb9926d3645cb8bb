"""The scenario format, as TOML or as the same tables in JSON. Its keys are what the components declare."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, Final, NoReturn

import msgspec
from msgspec import structs

from pgweir.readers.pgbouncer_ini_keys import SETTINGS
from pgweir.readers.toml_lines import KeyPath, key_lines
from pgweir.stack import Basis, Component, InputError, Origin, Pooler, Server, Stack, Value, nearest
from pgweir.stack.component import Scalar, Table, Tables
from pgweir.stack.forms import Text

MAX_BYTES: Final = 4 << 20
MAX_TABLES: Final = 20_000
_MAX_NESTING: Final = 32


class Scenario:
    """A scenario's own tables. `resolve` lays them over what its `sources` hold, and checks the whole."""

    def __init__(self, tables: object, file: str | None = None, lines: Mapping[KeyPath, int] | None = None) -> None:
        self._file = file
        self._lines = lines or {}
        self.own = self._component(Stack, tables, ())

    @classmethod
    def parse(cls, text: str, file: str) -> Scenario:
        if deep := re.search(rf"(?:\.[\w\"' -]+){{{_MAX_NESTING}}} *[=\]]|(?:[\[{{] *){{{_MAX_NESTING}}}", text):
            raise InputError(f"is nested more than {_MAX_NESTING} deep", file, text.count("\n", 0, deep.start()) + 1)
        try:
            tables = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"is not valid TOML: {error.msg}", file, error.lineno) from None
        except RecursionError, ValueError:
            raise InputError("is nested too deeply, or holds a number that is too long", file) from None
        return cls(tables, file, key_lines(text))

    def resolve(self, sources: Stack | None = None) -> Stack:
        under = sources or Stack()
        own = self.own.with_(**{kind: self._named(kind, under) for kind in ("servers", "poolers", "services")})
        stack = under.overlaid(own)
        if not stack.servers:
            stack = stack.with_(servers=[Server.of()])
        for kind in ("servers", "poolers", "services"):
            merged = {part.name: part for part in getattr(stack, kind)}
            for index, part in enumerate(getattr(own, kind)):
                self._check(merged[part.name], (Stack.declarations()[kind].key, index))
        for index, ignore in enumerate(own.ignores):
            self._check(ignore, ("ignore", index))
        for path, cause in _broken_links(stack, own):
            self._refuse(path, cause)
        return structs.replace(stack, origin=own.origin)

    def _named(self, kind: str, under: Stack) -> list[Component]:
        """The tables of one kind, each with a name. A lone unnamed one stands for the lone one of the sources."""
        parts, known = getattr(self.own, kind), getattr(under, kind)
        named: dict[str, Component] = {}
        for index, part in enumerate(parts):
            path = (Stack.declarations()[kind].key, index, "name")
            if not part.name and len(known) > 1:
                self._refuse(path, f"is required to say which is meant: {', '.join(one.name for one in known[:10])}")
            name = part.name or (known[0].name if known else part.default_name)
            if name in named:
                self._refuse(path, f'"{name}" is used twice' if part.name else "is required when there are several")
            named[name] = structs.replace(part, name=name)
        return list(named.values())

    def _component[C: Component](self, kind: type[C], table: object, path: KeyPath, name: str = "") -> C:
        if not isinstance(table, dict):
            self._refuse(path, "expected a table")
        declared = {declaration.key: declaration for declaration in kind.declarations().values()}
        settings: dict[str, object] = {}
        for key, raw in table.items():
            here = (*path, key)
            try:
                match declared.get(key):
                    case Scalar() as scalar:
                        settings[scalar.name] = Value(scalar.form.parse(raw), self._origin(here, raw))
                    case Table() as one:
                        settings[one.name] = self._component(one.kind, raw, here)
                    case Tables() as several:
                        settings[several.name] = self._components(several, raw, here)
                    case _ if key == "name" and kind.default_name:
                        name = Text().parse(raw).strip()
                    case _:
                        self._refuse(here, f"unknown key{_suggestion(key, kind)}")
            except ValueError as error:
                self._refuse(here, str(error))
        return kind(name, Origin(Basis.GIVEN, self._file, self._line(path))).with_(**settings)

    def _components(self, declared: Tables[Any], raw: object, path: KeyPath) -> list[Component]:
        if not isinstance(raw, dict if declared.keyed else dict | list):
            self._refuse(path, "expected a table" if declared.keyed else "expected a table, or a list of them")
        if len(raw) > MAX_TABLES:
            self._refuse(path, f"has more than the limit of {MAX_TABLES:,} entries")
        if isinstance(raw, list):
            return [self._component(declared.kind, table, (*path, index)) for index, table in enumerate(raw)]
        if declared.keyed:
            return [self._component(declared.kind, raw[name], (*path, name), Text().parse(name)) for name in raw]
        return [self._component(declared.kind, raw, (*path, 0))]

    def _check(self, component: Component, path: KeyPath) -> None:
        """Refuse the first contradiction that involves this file. Those of the sources alone are findings."""
        mine = any(value.origin.file == self._file for value in component.given.values())
        if mine or component.origin.file == self._file:
            for key, cause in component.contradictions():
                self._refuse((*path, key), cause)
        for name, parts in component.parts.items():
            if isinstance(parts, Component):
                self._check(parts, (*path, name))
            else:
                for index, part in enumerate(parts):
                    self._check(part, (*path, name, part.name or index))

    def _line(self, path: KeyPath) -> int | None:
        """The line of a key, or of the nearest table around it."""
        while path:
            # A lone [postgres] has index 0 in a path, but none in the file.
            if line := self._lines.get(path) or self._lines.get(path[:1] + path[2:] if path[1:2] == (0,) else ()):
                return line
            path = path[:-1]
        return None

    def _origin(self, path: KeyPath, raw: object) -> Origin:
        text = f"{path[-1]} = {msgspec.json.encode(raw).decode()}"
        return Origin(Basis.GIVEN, self._file, self._line(path), str(path[-1]), text)

    def _refuse(self, path: KeyPath, cause: str) -> NoReturn:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{_printable(step)}" for step in path)
        raise InputError(cause, self._file, self._line(path), key.lstrip("."))


def _printable(key: str) -> str:
    return key[:80] if key.isprintable() else ascii(key[:80])


def _suggestion(key: str, kind: type[Component]) -> str:
    """The table inside this one where the key belongs, or else the nearest key."""
    declarations = kind.declarations().values()
    for declared in declarations:
        if isinstance(declared, Table | Tables) and key in declared.kind.declarations():
            return f"; it belongs in the {declared.key} table"
    if kind is Pooler and key in SETTINGS:
        return "; PgBouncer has it, but no prediction depends on it, so leave it out"
    return nearest(key, [declared.key for declared in declarations] + (["name"] if kind.default_name else []))


def _broken_links(stack: Stack, own: Stack) -> Iterator[tuple[KeyPath, str]]:
    """Each reference, from a table of the scenario, that leads nowhere."""
    servers = [server.name for server in stack.servers]
    poolers = {pooler.name: pooler for pooler in stack.poolers}
    services = {service.name: service for service in stack.services}

    def missing(link: Value[str] | None, names: list[str]) -> str:
        return f"{'must be' if link else 'is required to choose'} one of: {', '.join(names[:10])}"

    for index, pooler in enumerate(poolers[pooler.name] for pooler in own.poolers):
        if pooler.name in servers:
            yield ("pgbouncer", index, "name"), "is also the name of a server"
        for entry in pooler.databases or (None,):
            link = (entry and entry.server) or pooler.server
            if (not link or link.known) and not stack.server_of(pooler, entry):
                inside = ("databases", entry.name) if entry and entry.server else ()
                yield ("pgbouncer", index, *inside, "server"), missing(link, servers)
    for index, service in enumerate(services[service.name] for service in own.services):
        if (not service.via or service.via.known) and not stack.target_of(service):
            yield ("service", index, "via"), missing(service.via, list(stack.targets))
