"""What a container's variables say about its connections, going by their customary names."""

import re
from typing import Final

from pgweir.readers.apps import urls
from pgweir.readers.apps.python_pools import queue_sizes
from pgweir.readers.deploy.model import Container
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Env, Text, first
from pgweir.stack import AppPool, Origin, Value

_DB: Final = r"(?:DB|DATABASES?|DATASOURCE|PG|POSTGRES(?:QL)?(?:DB)?|SQL|SQLALCHEMY|PGBOUNCER|JDBC)"
_URL: Final = re.compile(rf"(?:.*_)?{_DB}_+(?:\w+_)?(?:UR[LI]|DSN|CONN(?:ECTION)?(?:_?STRING)?)|CONNECTIONSTRINGS__\w+")
_HOST: Final = re.compile(rf"((?:.*_)?{_DB}_*(?:(?<=_)[A-Z]+_)?)(?:HOST(?:NAME)?|SERVER|ADDR(?:ESS)?)")
_SIZE: Final = re.compile(
    rf"(?:(?:.*_)?{_DB}_+|(?:.*_)?HIKARI_)(?:MAX_?POOL_?SIZE|MAXIMUM_?POOL_?SIZE|POOL(?:_?SIZE|_MAX(?:_?SIZE|_CONN\w*)?)?"
    r"|(?<!POSTGRES_)(?<!POSTGRESQL_)MAX_?(?:OPEN_?)?CONN(?:S|ECTIONS)?|CONNECTION_LIMIT)|POOL_SIZE"
)
_OVERFLOW: Final = re.compile(rf"(?:(?:.*_)?{_DB}_+)?(?:POOL_)?MAX_OVERFLOW")
_OTHER_STORE: Final = re.compile(
    r"REDIS|MONGO|MYSQL|MARIA|INFLUX|CLICKHOUSE|SQLITE|ELASTIC|VECTOR|NEO4J|DYNAMO|MSSQL|TEST"
)
_SECONDARY: Final = re.compile(
    r"DIRECT|MIGRAT|REPLICA|READ|SHADOW|ADMIN|SYNC|FLYWAY|LIQUIBASE|RESULT|BROKER|SLAVE|_RO_"
)


def _candidates(env: Env) -> list[tuple[str, Text]]:
    """The application's main database first."""
    named = ((name.upper().replace("-", "_"), text) for name, text in env.items() if text.value)
    kept = [(name, text) for name, text in named if not _OTHER_STORE.search(name)]
    return sorted(
        kept, key=lambda pair: (bool(_SECONDARY.search(pair[0])), pair[0] != "DATABASE_URL", bool(pair[1].doubt))
    )


def address_in(env: Env) -> Address | None:
    """None if nothing there looks like a database. It is `foreign` if the database is of another kind."""
    variables = _candidates(env)
    parsed = ((name, address.parse(text)) for name, text in variables if "//" in text.value or "=" in text.value)
    strings = [(name, found) for name, found in parsed if found and (not found.foreign or _URL.fullmatch(name))]
    variable, url = min(strings, key=lambda pair: pair[1].foreign, default=("", None))
    parts = _from_parts(dict(variables))
    if url and (url.hostname not in ("", "localhost") or not parts):
        prefixes = (variable.rpartition("_")[0] + "_", "DB_", "DATABASE_", "PG")
        return url.over(Address(user=first(env, *(each + end for each in prefixes for end in ("USER", "USERNAME")))))
    hidden = next((address.of(text) for name, text in variables if _URL.fullmatch(name) and not text.known), None)
    if hidden and parts:  # The URL is what counts, but the parts beside it usually say the same.
        return parts if parts.hostname else hidden.over(Address(scheme=parts.scheme))
    return parts or hidden


def _from_parts(env: Env) -> Address | None:
    for name, host in env.items():
        if match := _HOST.fullmatch(name):
            prefix = match[1]

            def part(*suffixes: str, prefix: str = prefix) -> Text | None:
                return first(env, *(each + suffix for each in (prefix, "DB_", "POSTGRES_") for suffix in suffixes))

            port, kind = part("PORT"), part("TYPE", "CONNECTION", "DRIVER", "DIALECT", "CLIENT", "ENGINE", "VENDOR")
            if with_port := re.fullmatch(r"([\w.-]+):([0-9]+)", host.value):
                host, port = host.group(with_port, 1), host.group(with_port, 2)
            number = port.value if port else ""
            is_postgres = "PG" in prefix or "POSTGRES" in prefix or number in ("5432", "6432")
            scheme = "postgres" if is_postgres else "other" if number in ("3306", "1433", "1521", "27017") else ""
            if kind and re.search("mysql|maria|sqlite|mssql|oracle|mongo", kind.value.lower()):
                scheme = "other"
            return Address(
                host, port, part("NAME", "DATABASE", "DB", "DBNAME"), part("USER", "USERNAME"), scheme=scheme
            )
    return None


def sizes_its_own_pool(container: Container) -> bool:
    """Whether a variable in its own definition does, and not just one that it shares with others."""
    at = container.origin
    own = {name: text for name, text in container.env.items() if text.file == at.file and text.line >= (at.line or 0)}
    own = {name: text for name, text in own.items() if name not in container.shared}
    where = address_in(own)
    return bool(pool_in(own, at) or (where and where.parameters and urls.kind_of(where)))


def pool_in(env: Env, origin: Origin) -> AppPool | None:
    """For an application whose code cannot say which variables it reads."""
    variables = _candidates(env)
    size = next((text for name, text in variables if _SIZE.fullmatch(name) and "PGBOUNCER" not in name), None)
    overflow = next((text for name, text in variables if _OVERFLOW.fullmatch(name)), None)
    if not overflow:
        return AppPool.of("", origin, max_size=size.count(1)) if size else None
    unnamed = overflow.unknown(False, "the driver is not named")
    return AppPool.of(
        "", origin, kind=Value("sqlalchemy", overflow.place), prepared_statements=unnamed, **queue_sizes(size, overflow)
    )
