"""A stack's settings as policies for the core. The simulator, the lab, the proxy and the in-process pool share them."""

import math
from typing import Final

from pgweir.core.policy import FOREVER, Policy, microseconds
from pgweir.stack import TICK, UNLIMITED, AppPool, Pooler, PoolRules

_BURST_IN_TARGETS: Final = 5
"""A queue counts as lasting overload once it has stood for this many times `queue_target`."""


def app_policy(pool: AppPool) -> Policy:
    traits, size = pool.traits, pool.max_size.value
    minimum = min(pool.min_size.value, size)
    return Policy(
        max_size=size,
        min_size=0 if traits.min_counts_idle else minimum,
        min_idle=minimum if traits.min_counts_idle else 0,
        tops_up_at_sweep=traits.tops_up_at_sweep,
        max_idle=pool.max_idle.value,
        lifo=traits.reuse == "lifo",
        wait_timeout_us=microseconds(pool.acquire_timeout.value),
        max_waiting=pool.max_waiting.value if pool.max_waiting else FOREVER,
        random_order=traits.random_order,
        serial=traits.grows_in_background,
        open_pause_us=microseconds(traits.connect_pause),
        fillers=traits.fillers if traits.fills else 0,
        replaces=traits.replaces,
        retry_us=microseconds(traits.retry[0]),
        max_retry_us=microseconds(traits.retry[1]),
        own_retries=traits.connect_retries,
        refusal_wakes=traits.refusal_wakes,
        lifetime_us=microseconds(pool.max_lifetime.value),
        lifetime_jitter=traits.lifetime_jitter,
        idle_timeout_us=microseconds(pool.idle_timeout.value),
        shrinks_by_one=traits.shrinks_by_one,
        sweep_grain_us=microseconds(traits.sweep),
        check_after_us=microseconds(traits.checks_after),
    )


def pooler_policy(pooler: Pooler, rules: PoolRules) -> Policy:
    """The policy of one (database, user) pool."""
    size, tick_us = rules.pool_size.value, microseconds(TICK)
    own = pooler.kind.value == "pgweir"
    notify, target = pooler.query_wait_notify.value, pooler.queue_target.value if own else 0
    retry_us = max(1, microseconds(pooler.server_login_retry.value))
    return Policy(
        max_size=size,
        min_size=min(rules.min_pool_size.value, size) if size < UNLIMITED else 0,
        reserve_size=rules.reserve_pool_size.value,
        reserve_after_us=_unless_off(pooler.reserve_pool_timeout.value),
        lifo=not pooler.server_round_robin.value,
        # Only the global query_timeout applies in the queue.
        wait_timeout_us=min(microseconds(rules.query_wait_timeout.value), _unless_off(pooler.query_timeout.value)),
        wait_grain_us=tick_us,
        notice_after_us=_unless_off(notify and math.floor(notify) + 1),  # It compares whole seconds.
        max_waiting=(own and pooler.max_waiting.value) or FOREVER,
        shed_wait_us=_unless_off(target),
        shed_after_us=_unless_off(_BURST_IN_TARGETS * target),
        fill_pause_us=tick_us,
        retry_us=retry_us,
        max_retry_us=retry_us,
        fails_fast=True,
        lifetime_us=microseconds(rules.server_lifetime.value),
        recycle_gap_us=microseconds(rules.server_lifetime.value / size) if size < UNLIMITED else 0,
        idle_timeout_us=_unless_off(pooler.server_idle_timeout.value),
        sweep_grain_us=tick_us,
        check_after_us=microseconds(pooler.server_check_delay.value) if pooler.server_check_query.value else FOREVER,
    )


def _unless_off(seconds: float) -> int:
    return microseconds(seconds) if seconds else FOREVER
