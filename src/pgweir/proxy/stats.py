"""Totals and recent averages, as `SHOW STATS` has them."""

from collections.abc import Iterable
from typing import Final

from pgweir.proxy.engine.route import Counters

type Totals = dict[str, int]

NAMES: Final = (
    "server_assignment_count", "xact_count", "query_count", "received", "sent", "xact_time", "query_time", "wait_time",
    "client_parse_count", "server_parse_count", "bind_count", "client_login_count",
)  # fmt: skip
_PER: Final = {"xact_time": "xact_count", "query_time": "query_count", "wait_time": "server_assignment_count"}


def totals(counters: Counters) -> Totals:
    return {name: getattr(counters, name) for name in NAMES}


def summed(all_totals: Iterable[Totals]) -> Totals:
    rows = list(all_totals)
    return {name: sum(row[name] for row in rows) for name in NAMES}


def averages(growth: Totals, seconds: float) -> Totals:
    """Counts per second, and times per transaction, query or assignment."""
    divisors = {name: growth[_PER[name]] if name in _PER else seconds for name in NAMES}
    return {name: int(growth[name] / divisors[name]) if divisors[name] else 0 for name in NAMES}


class Averages:
    """The totals at the start of this `stats_period` and of the one before, where the window begins."""

    def __init__(self) -> None:
        self._older = self._newer = dict.fromkeys(NAMES, 0)

    def turn(self, counters: Counters) -> None:
        self._older, self._newer = self._newer, totals(counters)

    def growth(self, counters: Counters) -> Totals:
        return {name: total - self._older[name] for name, total in totals(counters).items()}
