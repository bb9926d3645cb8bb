"""An application: replicas, times processes, each with one pool. One with two pools is two services."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

from pgweir.stack.app_pool import AppPool
from pgweir.stack.component import Component, Option, Setting, Table
from pgweir.stack.forms import Choice, Count, Duration, Identifier, Names, Number, Text
from pgweir.stack.replicas import Replicated
from pgweir.stack.values import Value, assumed
from pgweir.stack.workload import Load, Step, Work


class Autoscaler(Component, frozen=True):
    """Moves between `replicas` and `max_replicas` as Kubernetes' does. It runs when it has a target."""

    target_rate = Option(Number(10_000_000), "Requests per second and replica; also stands for a CPU target.")
    target_concurrency = Option(Number(1_000_000), "Requests in flight per replica.")
    period = Setting(Duration(positive=True), 15.0, "How often it decides.")
    scale_down_after = Setting(Duration(), 300.0, "It shrinks only to the highest need within this window.")

    @property
    def program(self) -> str:
        return "Kubernetes"

    @property
    def enabled(self) -> bool:
        return bool(self.target_rate or self.target_concurrency)

    def contradictions(self) -> Iterator[tuple[str, str]]:
        for target in ("target_rate", "target_concurrency"):
            if target in self.given and not self.given[target].value:
                yield target, "must be above zero"
        if self.period.value < 0.1:
            yield "period", "must be at least 100ms"


class Service(Replicated, frozen=True):
    default_name: ClassVar[str] = "app"

    processes = Setting(Count(1, 4096), assumed(1), "Processes per replica; each has its own pool.")
    threads = Option(Count(1), "Requests that one process handles at once, and so the most connections it can use.")
    database = Setting(Identifier(), assumed("app"), "The database that it asks for.")
    user = Setting(Identifier(), assumed("app"), "The user that it logs in as.")
    via = Option(Text(), "The pooler or server that it connects to. Default: the only pooler, else the only server.")
    session_features = Setting(
        Names(Choice("advisory-locks", "listen", "set", "temp-tables", "sql-prepare", "held-cursors")),
        assumed(()),
        "What it keeps in a session from one transaction to the next.",
    )
    startup_parameters = Setting(Names(), assumed(()), "Parameters that it sends when it connects.")
    startup_time = Setting(Duration(), assumed(5.0), "From a new replica opening its pool to its first request.")
    shutdown_time = Setting(Duration(), assumed(1.0), "From an old replica's last new request to closing its pool.")
    pool = Table(AppPool, "The pool in each process.")
    work = Table(Work, "What a request does.")
    load = Table(Load, "How requests arrive.")
    autoscaler = Table(Autoscaler, "What adds and removes replicas during a simulation.")

    @property
    def per_process(self) -> Value[int]:
        """The most connections that one process holds: its ceiling, unless it has too few threads to get there."""
        pool = self.pool
        if not (self.threads and self.threads.known) or self.work.leak.value:
            return pool.max_size
        in_use = self.threads.value * (2 if self.work.nested.value else 1)
        most = in_use + pool.min_size.value if pool.traits.min_counts_idle else max(in_use, pool.min_size.value)
        return Value(most, self.threads.origin) if most < pool.max_size.value else pool.max_size

    @property
    def in_use(self) -> Value[int]:
        """The most connections that one process uses at once. A pool's minimum can hold more than its threads use."""
        held, threads = self.per_process, self.threads
        return (
            threads if threads and threads.known and threads.value < held.value and not self.work.nested.value else held
        )

    def opens_blocks(self, pool_mode: str) -> bool:
        """Whether its transactions are explicit. Behind statement pooling, a driver must be in autocommit."""
        if self.work.in_transaction.value or "transaction_block" in self.work.given:
            return self.work.in_transaction.value or self.work.transaction_block.value
        return not self.pool.traits.autocommit and pool_mode != "statement"

    def rate_in(self, step: Step) -> float:
        """Requests per second at the height of a step, if none has to wait."""
        if not self.load.closed:
            return max(step.first_rate, step.rate)
        cycle = self.work.request_time + self.load.mean_think_time
        return step.users / cycle if cycle else 0.0

    @cached_property
    def peak_rate(self) -> float:
        return max(map(self.rate_in, self.load.steps), default=0.0)

    def contradictions(self) -> Iterator[tuple[str, str]]:
        yield from super().contradictions()
        if self.load.steps and not self.replicas.value:
            yield "replicas", "must be at least 1 for a service that has a load"
