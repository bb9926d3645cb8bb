"""What managed services publish about their limits, as of January 2027. `SHOW max_connections` always knows better."""

import re
from collections.abc import Callable, Mapping
from typing import Final

from msgspec import Struct

from pgweir.stack.component import Component
from pgweir.stack.findings import InputError
from pgweir.stack.model import Stack
from pgweir.stack.pooler import Pooler
from pgweir.stack.server import Server
from pgweir.stack.values import Basis, Origin, Value, unknown

type Steps = tuple[tuple[float, int], ...]
"""From each size upwards, this many connections."""

_CLOUD_SQL: Final[Steps] = (
    (0, 25), (1.7, 50), (3.75, 100), (6, 200), (7.5, 400), (15, 500), (30, 600), (60, 800), (120, 1000),
)  # fmt: skip
_AZURE: Final[Steps] = ((2, 50), (4, 429), (8, 859), (16, 1718), (32, 3437), (48, 5000))
_SERVERLESS: Final[Steps] = ((1, 189), (4, 823), (8, 1669), (16, 3360), (32, 5000))
_AURORA: Final[Steps] = ((4, 405), (8, 844), (16, 1722), (32, 3479), (64, 5000))
_SUPABASE: Final = {  # Connections to the server, and clients of the pooler.
    "nano": (60, 200), "micro": (60, 200), "small": (90, 400), "medium": (120, 600), "large": (160, 800),
    "xl": (240, 1000), "2xl": (380, 1500), "4xl": (480, 3000), "8xl": (490, 6000), "12xl": (500, 9000),
    "16xl": (500, 12000),
}  # fmt: skip
_HEROKU: Final = {
    "essential-0": 20, "essential-1": 20, "essential-2": 40,
    **{
        f"{tier}-{size}": limit
        for tier in ("standard", "premium")
        for size, limit in ((0, 120), (2, 400), (3, 500), (4, 500), (5, 500))
    },
}  # fmt: skip


def _number(plan: str, unit: str) -> float | None:
    match = re.fullmatch(rf"([0-9]{{1,5}}(?:\.[0-9]+)?) ?{unit}", plan)
    return float(match[1]) if match else None


def _step(steps: Steps, size: float | None) -> int | None:
    return max((limit for least, limit in steps if size and size >= least), default=None)


def _aws_memory(plan: str) -> float | None:
    if not (match := re.fullmatch(r"(?:db\.)?([tmrx])\d\w*\.(micro|small|medium|large|([0-9]{0,2})xlarge)", plan)):
        return _number(plan, "gi?b")
    larges = {"micro": 1 / 8, "small": 1 / 4, "medium": 1 / 2, "large": 1}.get(match[2]) or 2 * int(match[3] or 1)
    return larges * {"t": 8, "m": 8, "r": 16, "x": 32}[match[1]]


def _rds(plan: str) -> int | None:
    memory = _aws_memory(plan)
    return min(int(memory * 2**30 / 9531392), 5000) if memory else None


def _aurora(plan: str) -> int | None:
    return _step(_SERVERLESS, _number(plan, "acu")) or _step(_AURORA, _aws_memory(plan))


def _cloud_sql(plan: str) -> int | None:
    memory = {"db-f1-micro": 0.6, "db-g1-small": 1.7}.get(plan) or _number(plan, "gi?b")
    if match := re.fullmatch(r"db-(custom-\d+|n1-standard|n1-highmem|perf-optimized-n)-([0-9]{1,7})", plan):
        each = {"n1-standard": 3.75, "n1-highmem": 6.5, "perf-optimized-n": 8}.get(match[1], 1 / 1024)
        memory = int(match[2]) * each
    return _step(_CLOUD_SQL, memory)


def _azure(plan: str) -> int | None:
    memory = _number(plan, "gi?b")
    if match := re.fullmatch(r"(?:(?:b|gp|mo)_)?(?:standard_)?([bde])([0-9]{1,3})([a-z]*)(?:_v\d)?", plan):
        small = match[1] == "b" and (match[2] == "1" or match[3] == "s")
        memory = int(match[2]) * (2 if small else 8 if match[1] == "e" else 4)
    return _step(_AZURE, memory)


def _neon(plan: str) -> int | None:
    units = _number(plan, "(?:cu)?")
    return (4000 if units >= 9 else max(100, int(419.66 * units))) if units else None


def _digitalocean(plan: str) -> int | None:
    memory = _number(plan.rpartition("-")[2], "gi?b")
    return int(25 * memory) if memory else None


class Provider(Struct, frozen=True):
    title: str
    max_connections: Callable[[str], int | None]
    """For a plan in lower case; None if there is no such plan."""
    plans: str
    """How to name one."""
    reserved: int | None = None
    """All the slots that the provider keeps from ordinary roles, where it says."""
    caveat: str = ""
    domain: str = ""
    pooler: Mapping[str, object] | None = None


PROVIDERS: Final[Mapping[str, Provider]] = {
    "rds": Provider(
        "RDS", _rds, 'a class such as "db.m6g.large", or "8GiB"', 9, ", at most", domain=".rds.amazonaws.com"
    ),
    "aurora": Provider("Aurora", _aurora, 'a class such as "db.r6g.large", or the most capacity, such as "8ACU"', 5),
    "cloud-sql": Provider("Cloud SQL", _cloud_sql, 'a tier such as "db-custom-2-7680", or "16GB"', domain=".cloudsql"),
    "azure": Provider(
        "Azure",
        _azure,
        'a size such as "B1ms" or "D4ds_v5", or "16GiB"',
        15,
        domain=".postgres.database.azure.com",
        pooler={
            "pool_mode": "transaction",
            "default_pool_size": 50,
            "max_client_conn": 5000,
            "max_prepared_statements": 0,
        },
    ),
    "supabase": Provider(
        "Supabase",
        lambda plan: _SUPABASE[plan][0] if plan in _SUPABASE else None,
        f"one of {', '.join(_SUPABASE)}",
        domain=".supabase.co",
        pooler={"pool_mode": "transaction"},
    ),
    "neon": Provider(
        "Neon",
        _neon,
        'compute units, such as "0.25CU"',
        7,
        domain=".neon.tech",
        pooler={
            "pool_mode": "transaction",
            "max_client_conn": 10_000,
            "max_prepared_statements": 1000,
            "query_wait_timeout": 120.0,
        },
    ),
    "heroku": Provider("Heroku", _HEROKU.get, 'a plan such as "essential-0" or "standard-2"'),
    "digitalocean": Provider("DigitalOcean", _digitalocean, 'memory, such as "4GiB"', 3, domain=".ondigitalocean.com"),
}


def estimated(stack: Stack) -> Stack:
    """With each provider's figures in place of what the stack leaves out or does not know."""
    if not any(part.provider for part in stack.servers + stack.poolers):
        return stack
    stack = stack.replacing(*(_server(server, server.provider) for server in stack.servers if server.provider))
    return stack.replacing(*(_pooler(stack, pooler, pooler.provider) for pooler in stack.poolers if pooler.provider))


def _server(server: Server, name: Value[str]) -> Server:
    provider = _provider(name, PROVIDERS)
    if not server.plan:
        limit = unknown(100, f"{provider.title} sets it by the plan, which is not given")
        return _filled(server, provider.title, max_connections=limit, superuser_reserved_connections=provider.reserved)
    slots = provider.max_connections(server.plan.value.strip().lower())
    if not slots or slots <= (provider.reserved or 3):
        at = server.plan.origin
        raise InputError(f"expected {provider.plans}; or give max_connections", at.file, at.line, "postgres.plan")
    server = _filled(server, f"{provider.title} {server.plan.value}{provider.caveat}", max_connections=slots)
    return _filled(server, provider.title, superuser_reserved_connections=provider.reserved)


def _pooler(stack: Stack, pooler: Pooler, name: Value[str]) -> Pooler:
    provider = _provider(name, {key: one for key, one in PROVIDERS.items() if one.pooler})
    settings = dict(provider.pooler or {})
    server = stack.server_of(pooler) or Server()
    if provider.title == "Neon":
        limit = server.max_connections
        settings["default_pool_size"] = int(0.9 * limit.value) if limit.known else Value(1, limit.origin)
    elif provider.title == "Supabase":
        plan = _SUPABASE.get(server.plan.value.strip().lower()) if server.plan else None
        settings["max_client_conn"] = plan[1] if plan else unknown(200, "Supabase sets it by the plan")
        settings["default_pool_size"] = unknown(1, "it is set in Supabase's dashboard")
    return _filled(pooler, f"{provider.title}'s pooler", **settings)


def _provider(name: Value[str], among: Mapping[str, Provider]) -> Provider:
    for key, provider in among.items():
        if re.sub(r"[-_ ]", "", name.value.lower()) == key.replace("-", ""):
            return provider
    raise InputError(f"expected one of {', '.join(among)}", name.origin.file, name.origin.line, "provider")


def _filled[C: Component](component: C, source: str, **settings: object) -> C:
    origin = Origin(Basis.ESTIMATE, note=source)
    return component.with_(**{
        name: value if isinstance(value, Value) else Value(value, origin)
        for name, value in settings.items()
        if value is not None and not (name in component.given and component.given[name].known)
    })  # fmt: skip
