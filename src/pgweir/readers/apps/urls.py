"""Pools that are sized in the connection string: pgxpool, Prisma 6, r2dbc-pool and Npgsql."""

import re
from collections.abc import Mapping
from typing import Any, Final

from pgweir.readers.apps.model import seconds
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text
from pgweir.stack import KINDS, NEVER, AppPool, Origin, Value

_UNITS: Final = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ALIASES: Final = {"maxpoolsize": "maximumpoolsize", "minpoolsize": "minimumpoolsize"}
_UNPREPARED: Final[Mapping[str, tuple[str, str]]] = {
    "pgx": ("defaultqueryexecmode", "exec|simple_protocol|cache_describe|describe_exec"),
    "database-sql": ("defaultqueryexecmode", "exec|simple_protocol|cache_describe|describe_exec"),
    "prisma-6": ("pgbouncer", "true"),
    "r2dbc": ("preparedstatementcachequeries", "0"),
}


def kind_of(where: Address) -> str | None:
    """The pool that the string's own parameters are meant for."""
    if where.scheme.startswith("r2dbc:pool"):
        return "r2dbc"
    if where.scheme.endswith(":ado"):
        return "npgsql"
    if any(name.startswith(("pool_max_", "pool_min_")) for name in where.parameters):
        return "pgx"
    return "prisma-6" if {"connection_limit", "pgbouncer"} & where.parameters.keys() else None


def pool(where: Address, kind: str, origin: Origin) -> AppPool:
    parameters = {_ALIASES.get(_plain(name), _plain(name)): text for name, text in where.parameters.items()}
    if kind == "npgsql" and (pooling := parameters.get("pooling")) and pooling.value.lower() == "false":
        return AppPool.of("", origin, kind=Value("none", pooling.origin()))
    given: dict[str, Value[Any]] = {}
    for setting, spelling in KINDS[kind].spellings.items() if kind in ("pgx", "prisma-6", "r2dbc", "npgsql") else ():
        if text := parameters.get(_plain(spelling)):
            given[setting] = text.count(setting == "max_size") if "size" in setting else duration(text, 1)
    name, values = _UNPREPARED.get(kind, ("", ""))
    if (text := parameters.get(name)) and re.fullmatch(values, text.value):
        given["prepared_statements"] = Value(False, text.origin())
    if (text := parameters.get("maxautoprepare")) and (size := text.count()).known and size.value:
        given |= {"prepared_statements": Value(True, size.origin), "statement_cache_size": size}
    return AppPool.of("", origin, kind=Value(kind, origin), **given)


def duration(text: Text, bare_unit: float) -> Value[float]:
    """As Go (`1h30m`), Spring (`10m`) or ISO 8601 (`PT60S`) writes one."""
    spelled = text.value.strip().lower().removeprefix("pt")
    if not re.fullmatch(r"(?:[0-9]{1,9}(?:\.[0-9]+)?(?:ms|[smhd])){1,4}", spelled):
        return seconds(text, bare_unit)
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([0-9.]+)(ms|[smhd])", spelled))
    return Value(total if 0 < total <= 366 * 86400 else NEVER, text.origin())


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
