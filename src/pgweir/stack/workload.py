"""What a service's requests do, and how they arrive."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from msgspec import Struct

from pgweir.stack.component import Component, Option, Setting, Tables
from pgweir.stack.forms import Choice, Count, Duration, Flag, Number, Pause
from pgweir.stack.values import NEVER, assumed, unknown

Z99: Final = 2.3263478740408408
"""The 99th percentile of the standard normal distribution."""

_RATE: Final = Number(10_000_000)
_USERS: Final = Count()
_POSITIVE: Final = Duration(positive=True)


class Work(Component, frozen=True):
    """One request: its transactions, one after another, and then `other_time`."""

    query_time = Setting(
        _POSITIVE,
        unknown(0.0, "work.query_time is not given"),
        "Mean time for which one transaction holds a server connection.",
    )
    distribution = Setting(
        Choice("exponential", "constant", "lognormal"), assumed("exponential"), "How `query_time` varies."
    )
    query_p99 = Option(_POSITIVE, "The 99th percentile of a lognormal `query_time`.")
    cpu_time = Option(Duration(), "The part of `query_time` that needs one of the server's `cores`.")
    transactions = Setting(Count(1, 1000), assumed(1), "Transactions per request.")
    transaction_block = Setting(Flag(), assumed(False), "Each is a `BEGIN` ... `COMMIT`. Default: as the driver does.")
    other_time = Setting(Duration(), assumed(0.0), "The rest of the request.")
    hold = Setting(
        Choice("transaction", "request"),
        assumed("transaction"),
        "How long the application keeps its connection: `request` keeps it through `other_time`.",
    )
    in_transaction = Setting(Flag(), assumed(False), "A connection that is kept or leaked is inside a transaction.")
    nested = Setting(Flag(), assumed(False), "A request takes a second connection while it holds one.")
    leak = Setting(Number(1), assumed(0.0), "Share of requests that never return their connection.")
    deadline = Setting(Duration(never=True, positive=True), assumed(NEVER), "When the caller gives up on an attempt.")
    on_deadline = Setting(
        Choice("cancel", "disconnect", "continue"),
        assumed("cancel"),
        "What the application then does: cancel the query, close its connection, or carry on unaware.",
    )
    retries = Setting(Count(0, 100), assumed(0), "Further attempts after a failure.")
    retry_delay = Setting(Duration(), assumed(0.0), "Pause before each.")
    statements = Setting(Count(1, 100_000), assumed(1), "Distinct statements, of which each transaction runs one.")
    parse_time = Setting(Duration(), assumed(0.0), "Added when the server has to prepare the statement again.")

    @property
    def log_sigma(self) -> float:
        """The deviation of the logarithm of a lognormal `query_time`, from its mean and 99th percentile; else 0."""
        if not self.query_p99:
            return 0.0
        return Z99 - math.sqrt(Z99**2 - 2 * math.log(self.query_p99.value / self.query_time.value))

    @property
    def server_time(self) -> float:
        """Mean time for which a request keeps a server connection busy, under transaction pooling."""
        return self.held_time if self.in_transaction.value else self.query_time.value * self.transactions.value

    @property
    def held_time(self) -> float:
        """Mean time for which a request keeps its application's connection, if it never waits."""
        kept = self.other_time.value if self.hold.value == "request" else 0.0
        return self.query_time.value * self.transactions.value + kept

    @property
    def request_time(self) -> float:
        """Mean time of a request that never waits."""
        return self.query_time.value * self.transactions.value + self.other_time.value

    @property
    def tail_time(self) -> float:
        """How much longer than the mean a transaction at the 99th percentile takes."""
        mean = self.query_time.value
        if self.query_p99:
            return self.query_p99.value - mean
        return mean * (math.log(100) - 1) if self.distribution.value == "exponential" else 0.0

    @property
    def slow_request_time(self) -> float:
        """The time of a request that never waits, if one of its transactions is at the 99th percentile."""
        return self.request_time + self.tail_time

    def contradictions(self) -> Iterator[tuple[str, str]]:
        mean, lognormal = self.query_time.value, self.distribution.value == "lognormal"
        if lognormal and not self.query_p99:
            yield "distribution", "lognormal needs query_p99"
        if self.query_p99 and not lognormal:
            yield "query_p99", 'needs distribution = "lognormal"'
        # No lognormal has a 99th percentile above exp(Z99^2 / 2) = 14.97 times its mean.
        if self.query_p99 and not mean < self.query_p99.value <= 14.9 * mean:
            yield "query_p99", "must be above query_time, and at most 14.9 times it"
        if self.cpu_time and self.cpu_time.value > mean:
            yield "cpu_time", "is part of query_time, so cannot be longer"


class Stage(Component, frozen=True):
    """A stretch of a ramp. What it leaves out stays as it was."""

    duration = Option(_POSITIVE, "Its length; required.")
    rate = Option(_RATE, "Arrivals per second.")
    ramp = Setting(Flag(), assumed(False), "Move evenly from the previous rate, instead of stepping.")
    users = Option(_USERS, "Users.")
    spawn_rate = Option(_RATE, "Users started or stopped per second.")
    replicas = Option(Count(1, 100_000), "Scale the service to this many.")

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if not self.duration:
            yield "duration", "is required in a stage"


class Step(Struct, frozen=True, kw_only=True):
    """A stage with everything filled in."""

    start: float
    end: float
    first_rate: float
    rate: float
    users: int
    spawn_rate: float
    """0 starts them all at once."""
    replicas: int | None


class Load(Component, frozen=True):
    """Open (`rate`) or closed (`users`), steady or in `stages`. A service without either only keeps its pools open."""

    rate = Option(_RATE, "Open load: Poisson arrivals per second over all replicas, each sent to a random one.")
    users = Option(_USERS, "Closed load: users who wait for their answer, think, and ask again.")
    think_time = Setting(Pause(), assumed(0.0), "A mean (exponential), or the two ends of a range (uniform).")
    spawn_rate = Option(_RATE, "Users started or stopped per second. Default: all at once.")
    duration = Setting(_POSITIVE, assumed(60.0), "How long requests arrive, when there are no stages.")
    rollout_at = Option(Duration(), "When a rollout starts to replace every replica.")
    stages = Tables(Stage, "A ramp.")

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The stages, or the one stage of a steady load; none if there is no load."""
        if not (self.stages or self.rate or self.users):
            return ()
        rate = self.rate.value if self.rate else 0.0
        users = self.users.value if self.users else 0
        spawn_rate = self.spawn_rate.value if self.spawn_rate else 0.0
        steps: list[Step] = []
        for stage in self.stages or (Stage(),):
            start, before = steps[-1].end if steps else 0.0, rate
            rate = stage.rate.value if stage.rate else rate
            users = stage.users.value if stage.users else users
            spawn_rate = stage.spawn_rate.value if stage.spawn_rate else spawn_rate
            step = Step(
                start=start,
                end=start + (stage.duration or self.duration).value,
                first_rate=before if stage.ramp.value else rate,
                rate=rate,
                users=users,
                spawn_rate=spawn_rate,
                replicas=stage.replicas.value if stage.replicas else None,
            )
            steps.append(step)
        return tuple(steps)

    @cached_property
    def closed(self) -> bool:
        return bool(self.users or any(stage.users for stage in self.stages))

    @property
    def mean_think_time(self) -> float:
        think = self.think_time.value
        return sum(think) / 2 if isinstance(think, tuple) else think

    def scaled(self, load: float, time: float) -> Load:
        """So many times the rate or the users, for so many times as long."""
        factors = {"rate": load, "users": load, "spawn_rate": load / time, "duration": time, "rollout_at": time}

        def scale[C: Component](part: C) -> C:
            values = {name: part.given[name].value * factor for name, factor in factors.items() if name in part.given}
            if "users" in values:
                values["users"] = math.ceil(round(values["users"], 6))
            return part.with_(**values)

        steady = self if self.stages or not self.steps else self.with_(duration=self.duration)
        return scale(steady).with_(stages=[scale(stage) for stage in self.stages])

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.closed and (self.rate or any(stage.rate for stage in self.stages)):
            yield "rate", "cannot go with users: a load is either open (rate) or closed (users)"
        if self.stages and "duration" in self.given:
            yield "duration", "cannot go with stages, which each have their own"
        for setting in ("think_time", "spawn_rate"):
            if setting in self.given and not self.closed:
                yield setting, "needs users"
        if self.rollout_at and self.steps and self.rollout_at.value >= self.steps[-1].end:
            yield "rollout_at", "is after the load has ended"
