"""The connections of one layer: exact counts of what opens and closes, and samples of what is busy and waiting."""

from typing import final

from mypy_extensions import i64

from pgweir.core.pool import Pool


@final
class Usage:
    """One layer during one stage."""

    def __init__(self, open_now: i64) -> None:
        self.samples: int = 0
        self.open: int = 0
        self.busy: int = 0
        self.waiting: int = 0
        self.queued_samples: int = 0
        self.leaked: i64 = 0
        self.peak_open = open_now
        self.peak_waiting: i64 = 0
        self.peak_replicas: i64 = 0
        self.opened: i64 = 0
        self.refused: i64 = 0
        self.held_by: dict[str, int] = {}
        """Sampled waiters, by what kept their pool from growing."""


@final
class Meter:
    def __init__(self) -> None:
        self.pools: list[Pool] = []
        self.replicas: i64 = 0
        self.open: i64 = 0
        self.busy: i64 = 0
        self.waiting: i64 = 0
        self.leaked: i64 = 0
        self.usage = Usage(0)

    def opened(self) -> None:
        self.open += 1
        self.usage.opened += 1
        self.usage.peak_open = max(self.usage.peak_open, self.open)

    def start_stage(self) -> Usage:
        self.usage = Usage(self.open)
        return self.usage

    def sample(self) -> None:
        """A server has no pools, and keeps `busy` and `waiting` up to date itself."""
        usage = self.usage
        if self.pools:
            self.pools = [pool for pool in self.pools if pool.size or not pool.stopped]
            self.busy = self.waiting = 0
            for pool in self.pools:
                self.busy += pool.busy
                self.waiting += pool.waiting
                if pool.waiting:
                    obstacle = _obstacle(pool)
                    usage.held_by[obstacle] = usage.held_by.get(obstacle, 0) + pool.waiting
        usage.samples += 1
        usage.open += int(self.open)
        usage.busy += int(self.busy)
        usage.waiting += int(self.waiting)
        usage.queued_samples += self.waiting > 0
        usage.leaked = self.leaked
        usage.peak_waiting = max(usage.peak_waiting, self.waiting)
        usage.peak_replicas = max(usage.peak_replicas, self.replicas)


def _obstacle(pool: Pool) -> str:
    if pool.size - pool.opening >= pool.policy.max_size:
        return "size"
    if pool.refusal is not None:
        return "refused"
    for limit in pool.limits:
        if limit.used >= limit.most:
            return limit.name
    return "connecting"
