"""The pools that calls to SQLAlchemy, psycopg_pool and asyncpg make."""

import re
from collections.abc import Mapping
from typing import Any, Final

from msgspec import structs

from pgweir.readers.apps.model import Client, Start, in_options, names, seconds
from pgweir.readers.apps.python_evaluator import Call
from pgweir.readers.apps.python_values import External, Literal, Val, is_none, text_of, truth
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import POSTGRES, Address
from pgweir.readers.syntax.text import Text
from pgweir.stack import KINDS, UNLIMITED, AppPool, Basis, Origin, Value, rejected

CONSTRUCTORS: Final = (
    "create_engine", "create_async_engine", "create_pool", "ConnectionPool", "AsyncConnectionPool",
    "ThreadedConnectionPool", "SimpleConnectionPool",
)  # fmt: skip

type Options = Mapping[str, Val]


def client(start: Start, call: Call) -> Client | None:
    if call.name.endswith("_engine") and call.name.startswith(("sqlalchemy", "sqlmodel", "create_")):
        return sqlalchemy(start, next(iter(call.arguments), call.named.get("url")), call.named, call.at)
    if call.name.startswith("asyncpg"):
        return _asyncpg(start, call)
    if call.name.startswith("psycopg_pool"):
        driver = mapping(call.named.get("kwargs"))
        where = _address(next(iter(call.arguments), call.named.get("conninfo")), driver, call.at).over(POSTGRES)
        pool = psycopg(start, call.named, call.at).with_(prepared_statements=_prepares(driver))
        return Client(where, pool, traits=startup(where, driver))
    if call.name.startswith("psycopg2"):
        options = dict(zip(("minconn", "maxconn", "dsn"), call.arguments, strict=False)) | call.named
        pool = AppPool.of("", call.at.place, max_size=text_of(options.get("maxconn"), call.at).count(1))
        return Client(_address(options.get("dsn"), options, call.at).over(POSTGRES), pool)
    return None


def mapping(value: Val | None) -> Options:
    return value if isinstance(value, dict) else {}


def given(options: Options, key: str, at: Text) -> Text | None:
    value = options.get(key)
    return None if value is None or is_none(value) else text_of(value, at).named(key)


def startup(where: Address, driver: Options) -> dict[str, Value[Any] | None]:
    options = driver.get("options")
    sent = in_options(options.text if isinstance(options, Literal) else where.parameters.get("options"))
    settings = mapping(driver.get("server_settings"))
    sent += [(name, value.text.place) for name, value in settings.items() if isinstance(value, Literal)]
    return {"startup_parameters": names(sent)}


def sqlalchemy(start: Start, url: Val | None, options: Options, at: Text) -> Client:
    driver = mapping(options.get("connect_args"))
    where = _address(url, driver, at)
    kind = options.get("poolclass")
    if isinstance(kind, External) and kind.last == "NullPool":
        pool = _pool("none", at)
    else:
        pool = _pool("sqlalchemy", at, **_queue_sizes(options, at))
        for setting in ("acquire_timeout", "max_lifetime"):
            if text := given(options, KINDS["sqlalchemy"].spellings[setting], at):
                pool = pool.with_(**{setting: seconds(text)})
    prepares = _sqlalchemy_prepares(start, where, driver, at)
    return Client(where, pool.with_(prepared_statements=prepares), traits=startup(where, driver))


def queue_sizes(size: Text | None, overflow: Text | None) -> dict[str, Value[int]]:
    """SQLAlchemy's ceiling is `pool_size` + `max_overflow`."""
    kind = KINDS["sqlalchemy"]
    default = Origin(Basis.DEFAULT, note=kind.title)
    kept = size.count() if size else Value(kind.max_idle, default)
    if overflow and overflow.value.strip() == "-1":
        return {"max_idle": kept, "max_size": Value(UNLIMITED, overflow.origin())}
    extra = overflow.count() if overflow else Value(kind.max_size - kind.max_idle, default)
    if kept.known and not kept.value:
        return dict.fromkeys(("max_idle", "max_size"), Value(UNLIMITED, kept.origin))
    if not (kept.known and extra.known):
        least = kept.value + (extra.value if extra.known else 0)
        return {"max_idle": kept, "max_size": Value(least, (extra if kept.known else kept).origin)}
    if not (size or overflow):
        return {}
    note = f"pool_size {kept.value} + max_overflow {extra.value}"
    total = Value(kept.value + extra.value, structs.replace((extra if overflow else kept).origin, note=note))
    return {"max_size": total} | ({"max_idle": kept} if size else {})


def psycopg(start: Start, options: Options, at: Text) -> AppPool:
    pool = _pool("psycopg", at, **_sizes(options, at))
    for setting in ("acquire_timeout", "max_lifetime", "idle_timeout"):
        if text := given(options, KINDS["psycopg"].spellings.get(setting, setting), at):
            pool = pool.with_(**{setting: seconds(text)})
    if (waiting := given(options, "max_waiting", at)) and (most := waiting.count(1)).known:
        pool = pool.with_(max_waiting=most)
    return _checked(start, pool)


def _asyncpg(start: Start, call: Call) -> Client:
    options, at = call.named, call.at
    pool = _pool("asyncpg", at, **_sizes(options, at))
    if idle := given(options, "max_inactive_connection_lifetime", at):
        pool = pool.with_(idle_timeout=seconds(idle))
    if cache := given(options, "statement_cache_size", at):
        size = cache.count()
        pool = pool.with_(prepared_statements=Value(size.known and size.value > 0, size.origin))
    where = _address(next(iter(call.arguments), options.get("dsn")), options, at).over(POSTGRES)
    return Client(where, _checked(start, pool), traits=startup(where, options))


def _pool(kind: str, at: Text, **settings: object) -> AppPool:
    return AppPool.of("", at.place, kind=Value(kind, at.place), **settings)


def _hidden(options: Options, at: Text) -> dict[str, Value[int]]:
    if "**" not in options:
        return {}
    return {"max_size": at.unknown(1, "its arguments are put together when the program runs")}


def _queue_sizes(options: Options, at: Text) -> dict[str, Value[int]]:
    return queue_sizes(given(options, "pool_size", at), given(options, "max_overflow", at)) or _hidden(options, at)


def _sizes(options: Options, at: Text) -> dict[str, Value[int]]:
    sizes = _hidden(options, at)
    if most := given(options, "max_size", at):
        sizes["max_size"] = most.count(1)
    if least := given(options, "min_size", at):
        sizes["min_size"] = least.count()
    return sizes


def _checked(start: Start, pool: AppPool) -> AppPool:
    """Both libraries raise when the maximum is below the minimum, even one that is only their default."""
    most, least = pool.max_size, pool.given.get("min_size") or Value(pool.traits.min_size)
    if most.known and least.known and least.value > most.value:
        message = f"{pool.program} raises an error: min_size is {least.value}, which is above max_size {most.value}"
        at = most.origin if most.origin.file else least.origin
        start.findings.append(rejected(message, at, f"set min_size to {most.value} or less"))
        return pool.with_(min_size=None)
    return pool


def _address(url: Val | None, driver: Options, at: Text) -> Address:
    database = given(driver, "database", at) or given(driver, "dbname", at)
    named = Address(given(driver, "host", at), given(driver, "port", at), database, given(driver, "user", at))
    return named.over(address.of(text_of(url, at)) if url is not None and not is_none(url) else Address())


def _prepares(driver: Options) -> Value[bool] | None:
    threshold = driver.get("prepare_threshold")
    return (
        Value(False, threshold.text.saying("None").origin())
        if isinstance(threshold, Literal) and is_none(threshold)
        else None
    )


def _sqlalchemy_prepares(start: Start, where: Address, driver: Options, at: Text) -> Value[bool] | None:
    """It depends on the driver: psycopg2 never names a statement, and psycopg 3 and asyncpg do."""
    named = re.search(r"\+(\w+)", where.scheme)
    if named:
        name = named[1]
    else:
        needs = " ".join(text.value.lower() for text in start.project.texts(r"requirements.*|pyproject\.toml|Pipfile"))
        found = set(re.findall(r"psycopg2|psycopg\b|asyncpg", needs)) - ({"asyncpg"} if where.scheme else set())
        name = "asyncpg" if "statement_cache_size" in driver else found.pop() if len(found) == 1 else ""
    if name == "asyncpg":
        cache = driver.get("statement_cache_size")
        if "prepared_statement_name_func" in driver or (cache is not None and not truth(cache)):
            return Value(False, text_of(cache, at).place)
        return Value(True, at.place)
    if name.startswith("psycopg") and not name.startswith("psycopg2"):
        return _prepares(driver) or Value(True, at.place)
    return Value(False, at.place) if name else at.unknown(False, "the driver is not named")
