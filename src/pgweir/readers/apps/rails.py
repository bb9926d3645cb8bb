"""Rails' config/database.yml."""

import re
from collections.abc import Iterator
from typing import Any, Final

from msgspec import structs

from pgweir.readers.apps.model import Client, Project, Start, names, seconds
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.ruby import Ruby
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, first, hole
from pgweir.readers.syntax.yaml import Map
from pgweir.stack import KINDS, UNLIMITED, AppPool, Origin, Value, rejected

_TAG: Final = re.compile(r"<%([=#-]?)((?:[^%<]|%(?!>)|<(?!%))*+)%>")
_MARK: Final = re.compile(r"ERB([0-9]+)ERB")


def files_of(project: Project) -> list[Text]:
    files = [*project.called(r"database\.ya?ml"), *project.named]
    texts = filter(None, map(project.tree.read, files))
    return [
        text
        for text in texts
        if re.search(r"""\b(?:adapter|url|pool)["']? *: """, text.value)
        and re.search(r"""^[{"' ]*+(?:production|development|default)["']? *:""", text.value, re.MULTILINE)
    ]


def clients(start: Start, modules: Modules, file: Text) -> list[Client]:
    if not start.tree.script(file):
        return []
    config = _Config(start, modules, file)
    chosen = first(start.env, "RAILS_ENV", "RACK_ENV")
    section = config.root.map(chosen.value if chosen and chosen.known else "production")
    nested = {name: one for name, one in section.items() if isinstance(one, Map)}
    databases = nested if nested and len(nested) == len(section) else {"primary": section}
    start.tree.note("read", file.file, "Rails")
    found = (_client(start, config, name, database) for name, database in databases.items() if database)
    return [client for client in found if client]


class _Config:
    """The file with each ERB tag replaced by a mark, so that it parses and keeps its lines."""

    def __init__(self, start: Start, modules: Modules, file: Text) -> None:
        ruby = Ruby(modules, start.env, file.file)
        self._outputs: list[Text] = []

        def mark(tag: re.Match[str]) -> str:
            code, breaks = file.group(tag, 2), "\n" * tag[0].count("\n")
            if tag[1] == "=":
                self._outputs.append(ruby.values(code.saying(code.value.removesuffix("-")))[0])
                return f"ERB{len(self._outputs) - 1}ERB{breaks}"
            for statement in code.lines() if tag[1] != "#" else ():
                ruby.assign(statement)
            return breaks

        duplicates: list[Text] = []
        documents = start.tree.parse(file.saying(_TAG.sub(mark, file.value)), duplicates)
        self.root = next((node for node in documents if isinstance(node, Map)), Map())
        branches = re.search(r"<%-? *(?:if|unless|case)\b", file.value)
        self._undecided = {key.line for key in duplicates} if branches else set()

    def get(self, database: Map, key: str) -> Text | None:
        if not (text := database.text(key)):
            return None
        if text.line in self._undecided:
            return hole(f"{key} depends on a condition in Ruby", text)
        filled = text.substituted(
            _MARK, lambda mark: self._outputs[int(mark[1])] if int(mark[1]) < len(self._outputs) else text
        )
        if filled.file == text.file and filled.line == text.line:  # A default is shown under the key of its line.
            filled = structs.replace(filled, key=key, form=text.form)
        return filled if filled.value else None


def _client(start: Start, config: _Config, name: str, database: Map) -> Client | None:
    from_env = first(start.env, f"{name.upper()}_DATABASE_URL", *(["DATABASE_URL"] if name == "primary" else []))
    url = config.get(database, "url") or from_env
    in_url = address.of(url) if url else Address()

    def get(key: str) -> Text | None:
        return in_url.parameters.get(key) or config.get(database, key)

    adapter = get("adapter") or Text("")
    if in_url.foreign or (not in_url.scheme and adapter.known and adapter.value and "postg" not in adapter.value):
        return None
    where = in_url.over(Address(get("host"), get("port"), get("database"), get("username"), scheme="postgres"))
    origin = database.at.place
    given: dict[str, Value[Any]] = {}
    size, older = get("max_connections"), get("pool")
    if size and older and size.known and older.known and size.value != older.value:
        message = "Rails raises an error: pool and max_connections differ"
        start.findings.append(rejected(message, older.count().origin, "keep max_connections alone"))
    if size := size or older:
        given["max_size"] = Value(UNLIMITED, size.origin()) if size.value == "-1" else size.count(1)
    for setting in ("min_size", "acquire_timeout", "max_lifetime", "idle_timeout"):
        if text := get(KINDS["rails"].spellings.get(setting, setting)):
            given[setting] = text.count() if setting == "min_size" else seconds(text)
    if prepared := get("prepared_statements"):
        off = prepared.value.lower() == "false"
        given["prepared_statements"] = (
            Value(not off, prepared.origin(quote=off)) if prepared.known else prepared.unknown(False)
        )
    features = names(_session_features(start, database, get("advisory_locks"), is_primary=name == "primary"))
    pool = AppPool.of("", origin, kind=Value("rails", origin), **given)
    return Client(where, pool, "" if name == "primary" else name, {"session_features": features}, per_thread=True)


def _session_features(
    start: Start, database: Map, locks: Text | None, *, is_primary: bool
) -> Iterator[tuple[str, Origin]]:
    if variables := database.map("variables"):
        yield "set", variables.at.place
    words = (word for command in start.launch.commands for word in command)
    migration = next((word for word in words if word.value in ("db:migrate", "db:prepare")), None)
    if migration and is_primary and not (locks and (not locks.known or locks.value.lower() == "false")):
        yield "advisory-locks", migration.place
