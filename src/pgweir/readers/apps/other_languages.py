"""Node.js, Go and .NET. Their library is named in a manifest; their code is only searched for a literal size."""

import re
from collections.abc import Iterator
from typing import Final

from msgspec import structs

from pgweir.readers.apps import urls, variables
from pgweir.readers.apps.model import Client, Project, Start
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Env, Text, first, ignored
from pgweir.stack import KINDS, AppPool, Basis, Value

MANIFESTS: Final = r"package\.json|go\.mod|.*\.csproj|Cargo\.toml"

_LIBRARIES: Final = (
    (r'"@prisma/adapter-pg"|"@prisma/client"\s*:\s*"\D*(?:[7-9]|\d\d)\.', "prisma"),
    (r'"@prisma/client"', "prisma-6"),
    (r'(?s)\A(?=.*"pg"\s*:).*"knex"', "knex"),
    (r'(?s)\A(?=.*"pg"\s*:).*"sequelize"', "sequelize"),
    (r'"pg"\s*:', "node-postgres"),
    (r"Npgsql", "npgsql"),
    (r"jackc/pgx|lib/pq|driver/postgres", "database-sql"),
    (r'"postgres"\s*:|\bsqlx\b|tokio-postgres|deadpool-postgres|\bdiesel\b', ""),
)
_SOURCES: Final = r"(?!.*[._](?:test|spec|d|min)\.).*\.(?:go|[cm]?[jt]s)"
_ONE_OFF: Final = re.compile(r"(?:^|/)(?:scripts?|seeds?|migrations?|dist)/")
_OPENS_A_POOL: Final = r"Pool\b|ool(?:Size)? *:|PrismaPg|postgres\(|(?:sql|gorm)\.Open|extra *:|Max(?:Open)?Conns"
_JS_SIZE: Final = re.compile(
    r"(?:new (?:pg\.)?Pool\(|new PrismaPg\(|\bpostgres\([^,()]{0,200},|\b(?:pool|extra)\s*:"
    r"|[pP]oolConfig\b[^=;\n]{0,80}=)\s*\{"
    r"(?:[^{}]|\{[^{}]{0,999}+\}){0,999}?(?<![\w.])(max)\s*:\s*(.{1,200})|\b(poolSize)\s*:\s*(.{1,200})"
)
_GO_SIZE: Final = re.compile(r"\.(SetMaxOpenConns)\((.{1,200})\)|\.(MaxConns) *= *(.{1,200})")


def library(project: Project) -> tuple[str, Text] | None:
    """The kind of pool (empty if pgweir has no model of it), and the line that names its library."""
    for pattern, kind in _LIBRARIES:
        for text in project.holding(MANIFESTS, pattern):
            if match := re.search(pattern, text.value):
                return kind, text[match.end() - 1 :].saying("")
    return None


def clients(start: Start) -> list[Client]:
    if not (found := library(start.project)) or _is_another_database(start.project):
        return []
    kind, at = found
    where = variables.address_in(start.env) or _in_appsettings(start.project) or address.of(at)
    if where.foreign:
        return []
    start.tree.note("read", at.file, "the pool's library")
    if kind == "database-sql" and start.project.holding(r".*\.go", r"pgxpool\.New"):
        kind = "pgx"
    pool = urls.pool(where, kind, at.place) if kind else AppPool.of("", at.place)
    if kind == "prisma" and (limit := where.parameters.get("connection_limit")) and (size := limit.count()).known:
        message = "Prisma's pg adapter does not read connection_limit or pool_timeout from the URL"
        start.findings.append(ignored(message, size.origin, f"pass max: {size.value} to the adapter"))
    if kind not in ("prisma-6", "npgsql"):  # These two are sized in the URL alone.
        pool = _sized_in_code(start, pool, kind, at)
    elif not where.scheme:
        pool = pool.with_(max_size=at.unknown(1, "the URL that sizes it is not in these files"))
    elif kind == "npgsql" and len(several := _connection_strings(start.env)) > 1:
        return [Client(one, urls.pool(one, kind, at.place), name) for name, one in several.items()]
    return [Client(where.over(address.POSTGRES) if kind else where, pool)]


def _connection_strings(env: Env) -> dict[str, Address]:
    """By the name of their variable. Npgsql keeps a pool for each one that differs."""
    names = {text.value: name for name, text in env.items()}.values()
    parsed = {name.rpartition("__")[2]: address.parse(env[name]) for name in names}
    return {name: where for name, where in parsed.items() if where and where.scheme == "postgres:ado"}


def _sized_in_code(start: Start, pool: AppPool, kind: str, at: Text) -> AppPool:
    sources = [text for text in start.project.holding(_SOURCES, _OPENS_A_POOL) if not _ONE_OFF.search(text.file)]
    sizes = list(_sizes(start, sources))
    known = [size for size in sizes if size.known]
    if known and len({size.value for size in sizes}) == 1:
        return pool.with_(max_size=known[0])
    if "max_size" in pool.given:
        return pool
    if by_name := variables.pool_in(start.env, at.place):
        return pool.with_(max_size=by_name.max_size)
    if known:
        least = min(known, key=lambda size: size.value)
        why = "its code sizes several pools, and which of them open is not known"
        return pool.with_(max_size=Value(least.value, structs.replace(least.origin, basis=Basis.UNKNOWN, note=why)))
    if sizes:
        return pool.with_(max_size=sizes[0])
    if kind and start.project.called(_SOURCES) and not _may_size(kind, sources):
        return pool
    return pool.with_(max_size=at.unknown(1, "its size is set in code that is not read"))


def _is_another_database(project: Project) -> bool:
    schemas = "".join(text.value for text in project.texts(r".*\.prisma"))
    return "datasource" in schemas and not re.search(r'provider\s*=\s*"postgres', schemas)


def _in_appsettings(project: Project) -> Address | None:
    for text in project.texts(r"appsettings\.Production\.json") + project.texts(r"appsettings\.json"):
        for match in re.finditer(r'"((?:Host|Server) ?=[^"]*)"', text.value):
            if (found := address.parse(text.group(match, 1))) and not found.foreign:
                return found
    return None


def _may_size(kind: str, sources: list[Text]) -> bool:
    """Whether the code has a word that could size the pool."""
    word = KINDS[kind].spellings["max_size"].rpartition(".")[2].replace("pool_max_conns", "MaxConns")
    pattern = rf"(?<![\w.]){word} *[:,]|\.{word}\b(?!\()|SetMaxOpenConns"
    return any(re.search(pattern, text.value) for text in sources)


def _sizes(start: Start, sources: list[Text]) -> Iterator[Value[int]]:
    for text in sources:
        for match in (_GO_SIZE if text.file.endswith(".go") else _JS_SIZE).finditer(text.value):
            key, code = match[1] or match[3], text.group(match, match.lastindex or 0)
            variable = re.search(r"env\.(\w+)|env\[.(\w+)", code.value)
            number = re.search(r"""^(\d+)\s*(?:[,}/)]|$)|(?:\|\||\?\?) *["']?(\d+)""", code.value.strip())
            if variable and (value := first(start.env, variable[1] or variable[2])):
                yield value.count(1)
            elif number and (number[1] or variable):
                yield code.group(number, number.lastindex or 0).named(key, "{}: {}").count(1)
            else:
                yield code.named(key).unknown(1, f"{key} is computed when the program runs")
