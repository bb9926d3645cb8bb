"""`pgweir.watch`: finds the pool in what it is given, and the adapter for that pool."""

from typing import Any

from opentelemetry.metrics import MeterProvider

from pgweir.client.adapters import Asyncpg, Psycopg, SQLAlchemy, is_a, watch_of
from pgweir.client.tracker import STACK_DEPTH, Watch, require_positive


def watch(
    pool: object,
    leak_threshold: float = 10,
    *,
    name: str | None = None,
    stack_depth: int = STACK_DEPTH,
    meter_provider: MeterProvider | None = None,
) -> Watch:
    """Report connections that are held for more than `leak_threshold` seconds, on the "pgweir" logger.

    `pool` is a SQLAlchemy engine or pool, a psycopg_pool or asyncpg pool, or one of ours. If it is watched already,
    that watch is given the new threshold and returned.
    """
    require_positive(leak_threshold=leak_threshold, stack_depth=stack_depth)
    found = attach(pool, name, meter_provider)
    found.track(leak_threshold, stack_depth)
    return found


def attach(target: Any, name: str | None = None, meter_provider: MeterProvider | None = None) -> Watch:
    """The pool's watch. A new one keeps the ledger, but reports nothing yet."""
    if is_a(target, "pgweir.client.pool", "BasePool"):
        return target.watch  # type: ignore[no-any-return]
    pool = getattr(target, "sync_engine", target)
    if is_a(pool, "sqlalchemy.engine", "Engine"):
        pool = pool.pool
    if existing := watch_of(pool):
        return existing
    if is_a(pool, "sqlalchemy.pool", "Pool"):
        return SQLAlchemy(pool, name, meter_provider).watch
    if is_a(pool, "psycopg_pool.base", "BasePool"):
        return Psycopg(pool, name or pool.name, meter_provider).watch
    if is_a(pool, "asyncpg.pool", "Pool"):
        return Asyncpg(pool, name, meter_provider).watch
    raise TypeError(
        f"expected a SQLAlchemy engine, or a psycopg_pool, asyncpg or pgweir pool, not {type(pool).__name__}"
    )
