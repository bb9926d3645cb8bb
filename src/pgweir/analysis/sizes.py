"""The three things that a pool's size moves: its capacity, the claim on the server, and the pace of recycling."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Final

from pgweir.analysis.claims import by_fleet, pooled_claim, total
from pgweir.analysis.clients import Client
from pgweir.analysis.demand import WAITING_GOAL, Station, application_station, pooler_station
from pgweir.analysis.pools import Fleet, Limit
from pgweir.analysis.records import Point, Sweep
from pgweir.analysis.survey import NO_SERVER, Route, Survey
from pgweir.analysis.words import number
from pgweir.stack import NEVER, UNLIMITED

_POINTS: Final = 40
_LARGEST: Final = 1 << 20


class Dial:
    """The size that decides how many server connections a route has: its pooler's, or else its application pool's."""

    def __init__(self, survey: Survey, route: Route) -> None:
        self.survey, self.route = survey, route
        self.station: Station | None
        if pool := route.pool:
            self.subject, self.setting, self.size = pool.pooler.name, pool.size_setting, pool.rules.pool_size
            self.lifetime = pool.rules.server_lifetime.value
            self.station = pooler_station(Limit(self.setting, self.size, (pool,)))
            # A session keeps its server, so the pool needs one for each client that stays connected.
            pinned = sum(client.opens.rollout for client in pool.clients if pool.session and client.keeps_connections)
            self.pinned = -(-pinned // max(1, pool.fleet.serving("rollout")))
        elif client := route.client:
            self.subject, self.setting, self.size = client.name, client.setting, client.service.pool.max_size
            self.lifetime = client.service.pool.max_lifetime.value
            self.station, self.pinned = application_station(client), 0

    @property
    def least(self) -> int:
        return max(1, self.pinned, self.station.enough if self.station else 0)

    def recycle_gap(self, size: int) -> float | None:
        return self.lifetime / size if 0 < self.lifetime < NEVER and size < UNLIMITED else None

    def reconnects_per_h(self, size: int) -> float | None:
        """Only connections that are open are recycled: at a steady load, about as many as meet the waiting goal."""
        if not 0 < self.lifetime < NEVER or size >= UNLIMITED:
            return None
        pool, client = self.route.pool, self.route.client
        floor = pool.rules.min_pool_size.value if pool else client.service.pool.min_size.value if client else 0
        return min(size, max(self.least, floor) if self.station or self.pinned else size) * 3600 / self.lifetime

    def claim(self) -> Callable[[int], int]:
        """The claim on the server during a rollout, as a function of the size."""
        survey, server = self.survey, self.route.server
        budget = survey.budgets[server.name] if server else survey.unplaced_budget
        terms = budget.terms.rollout if budget else []
        rest = total(term for term in terms if term.subject != self.subject)
        if client := None if self.route.pool else self.route.client:
            return lambda size: rest + _with_pool_of(client, size).opens.rollout
        fleets = by_fleet(pool for pool in survey.pools_in[self.subject] if pool.server is server)
        moving = {pool for pools in fleets.values() for pool in pools if pool.rules.pool_size == self.size}

        def claim(fleet: Fleet, size: int) -> int:
            ceilings = {pool: pool.ceiling("rollout", size if pool in moving else 0) for pool in fleets[fleet]}
            return pooled_claim(fleet, ceilings, "rollout", server or NO_SERVER)

        return lambda size: rest + sum(claim(fleet, size) for fleet in fleets)


def _with_pool_of(client: Client, size: int) -> Client:
    return Client.of(client.service.with_(pool=client.service.pool.with_(max_size=size)))


def sweep_of(survey: Survey, route: Route) -> Sweep:
    dial = Dial(survey, route)
    station, claim, least = dial.station, dial.claim(), dial.least
    usable = route.server.usable if route.server else None
    most = _largest(lambda size: usable is None or claim(size) <= usable)
    landmarks = {size for size in (dial.size.value, least, most) if 0 < size < _LARGEST}
    top = max(10, round(1.5 * max(landmarks, default=1)))
    sizes = sorted(landmarks | {1, *range(top, 0, -max(1, round(top / _POINTS)))})

    def point(size: int) -> Point:
        sized = station.resized(size) if station else None
        return Point(
            size=size,
            capacity_per_s=sized.capacity if sized else None,
            wait_p99_ms=sized.wait_p99 * 1000 if sized and sized.queue.stable else None,
            claim=claim(size),
            recycle_gap_s=dial.recycle_gap(size),
            reconnects_per_h=dial.reconnects_per_h(size),
            feasible=least <= size <= most,
        )

    needs = "every session has a server" if dial.pinned >= least else WAITING_GOAL
    floor = f"From {number(least)}, {needs}" if station or dial.pinned else "No load is stated"
    ceiling = "any size fits" if most >= _LARGEST else f"up to {number(most)} fits" if most else "no size fits"
    return Sweep(
        subject=dial.subject,
        setting=dial.setting,
        current=dial.size.value,
        demand_per_s=station.rate if station else None,
        usable=usable,
        points=[point(size) for size in sizes],
        feasible=(least, min(most, top)) if least <= most else None,
        verdict=f"{floor}; {f'{ceiling} {route.server.name}' if route.server else 'the server is not known'}.",
    )


def _largest(fits: Callable[[int], bool]) -> int:
    """The largest size that fits, up to `_LARGEST`; 0 if none does."""
    if fits(_LARGEST):
        return _LARGEST
    high = 1
    while fits(high):
        high *= 2
    return bisect_left(range(1, high), True, lo=high // 2, key=lambda size: not fits(size))
