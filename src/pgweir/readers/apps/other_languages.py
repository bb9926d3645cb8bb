"""Node.js, Go and .NET. Their library is named in a manifest; their code is only searched for a literal size."""

import re
from collections.abc import Iterator
from typing import Final

from pgweir.readers.apps import urls, variables
from pgweir.readers.apps.model import Client, Project, Start
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, first, ignored
from pgweir.stack import KINDS, AppPool, Value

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
_JS_SIZE: Final = re.compile(
    r"(?:new (?:pg\.)?Pool\(|new PrismaPg\(|\bpostgres\([^,()]*,|\b(?:pool|extra)\s*:|[pP]oolConfig\b[^=;\n]*=)\s*\{"
    r"(?:[^{}]|\{[^{}]*\})*?(?<![\w.])(max)\s*:\s*([^\n]+)|\b(poolSize)\s*:\s*([^\n]+)"
)
_GO_SIZE: Final = re.compile(r"\.(SetMaxOpenConns)\(([^\n]+)\)|\.(MaxConns) *= *([^\n]+)")


def library(project: Project) -> tuple[str, Text] | None:
    """The kind of pool (empty if pgweir has no model of it), and the line that names its library."""
    for text in project.texts(MANIFESTS):
        for pattern, kind in _LIBRARIES:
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
    sources = start.project.texts(r"(?!.*[._](?:test|spec|d)\.).*\.(?:go|[cm]?[jt]s)") if kind != "npgsql" else []
    sources = [text for text in sources if not re.search(r"/(?:scripts?|seeds?|migrations?)/", text.file)]
    if kind == "database-sql" and any("pgxpool.New" in text.value for text in sources):
        kind = "pgx"
    pool = urls.pool(where, kind, at.place) if kind else AppPool.of("", at.place)
    if kind == "prisma" and (limit := where.parameters.get("connection_limit")) and (size := limit.count()).known:
        message = "Prisma's pg adapter does not read connection_limit or pool_timeout from the URL"
        start.findings.append(ignored(message, size.origin, f"pass max: {size.value} to the adapter"))
    in_code = list(_sizes(start, sources)) if kind not in ("prisma-6", "npgsql") else []
    by_name = variables.pool_in(start.env, at.place) if kind not in ("prisma-6", "npgsql") else None
    if len({size.value for size in in_code}) == 1 and in_code[0].known:
        return [Client(where, pool.with_(max_size=in_code[0]))]
    if by_name and "max_size" not in pool.given:
        return [Client(where, pool.with_(max_size=by_name.max_size))]
    is_hidden = kind in ("prisma-6", "npgsql") and not where.scheme  # These two are sized in the URL alone.
    if "max_size" not in pool.given and (
        in_code or is_hidden or (kind not in ("prisma-6", "npgsql") and not _is_plain(kind, sources))
    ):
        why = "the URL that sizes it is not in these files" if is_hidden else "its size is set in code that is not read"
        pool = pool.with_(
            max_size=Value(1, in_code[0].origin) if in_code and not in_code[0].known else at.unknown(1, why)
        )
    return [Client(where, pool)]


def _is_another_database(project: Project) -> bool:
    schemas = "".join(text.value for text in project.texts(r".*\.prisma"))
    return "datasource" in schemas and not re.search(r'provider\s*=\s*"postgres', schemas)


def _in_appsettings(project: Project) -> Address | None:
    for text in project.texts(r"appsettings\.Production\.json") + project.texts(r"appsettings\.json"):
        for match in re.finditer(r'"((?:Host|Server) ?=[^"]*)"', text.value):
            if (found := address.parse(text.group(match, 1))) and not found.foreign:
                return found
    return None


def _is_plain(kind: str, sources: list[Text]) -> bool:
    """Whether the code is there, and has no word that could size the pool."""
    if not kind or not sources:
        return False
    word = KINDS[kind].spellings["max_size"].rpartition(".")[2].replace("pool_max_conns", "MaxConns")
    relevant = (
        text.value
        for text in sources
        if re.search(r"Pool\b|[pP]ool *:|PrismaPg|sql\.Open|gorm\.Open|extra *:", text.value)
    )
    return not any(re.search(rf"(?<![\w.]){word} *[:,]|\.{word}\b(?!\()|SetMaxOpenConns", text) for text in relevant)


def _sizes(start: Start, sources: list[Text]) -> Iterator[Value[int]]:
    for text in sources:
        if "max" not in text.value and "Max" not in text.value and "poolSize" not in text.value:
            continue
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
