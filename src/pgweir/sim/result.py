"""What a run reports. The simulator and the lab both fill these records, and every rendering reads them."""

from typing import Literal

from msgspec import Struct


class Time(Struct, frozen=True, kw_only=True):
    """Where the time of a successful request went, on average."""

    application_queue_ms: float
    pooler_queue_ms: float
    connecting_ms: float
    server_ms: float
    other_ms: float
    """`other_time`, and attempts that failed before the one that succeeded."""


class Summary(Struct, frozen=True, kw_only=True):
    """The requests that arrived in some period, each followed to its end."""

    requests: int
    failed: int
    failures: dict[str, int]
    """By cause: the keys of `Result.errors`."""
    throughput_per_s: float
    """Requests that succeeded during the period, per second."""
    p50_ms: float | None
    """Latencies are of the requests that succeeded, from their arrival; None if none did."""
    p90_ms: float | None
    p99_ms: float | None
    mean_ms: float | None
    peak_server_connections: int
    retries: int = 0
    time: Time | None = None

    @property
    def served(self) -> int:
        return self.requests - self.failed

    @property
    def failure_share(self) -> float:
        return self.failed / self.requests if self.requests else 0.0


class Layer(Struct, frozen=True, kw_only=True):
    """The connections of one service, pooler or server, summed over its replicas. Plain figures are means."""

    name: str
    kind: Literal["service", "pooler", "server"]
    limit: int | None
    """The most that its settings allow; None if unlimited."""
    open: float
    peak_open: int
    busy: float
    waiting: float
    peak_waiting: int
    opened: int
    """Connections made during the period, reconnects included."""
    refused: int
    """Connects that the next layer refused; for a server, those that it refused."""


class Period(Struct, frozen=True, kw_only=True):
    """A stage: the stretch between two changes in any service's load."""

    start_s: float
    end_s: float
    summary: Summary
    services: dict[str, Summary]
    layers: list[Layer]
    bottleneck: str
    binds: str | None
    """The name of the layer that limits the flow, if one does."""


class LayerSeries(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["service", "pooler", "server"]
    open: list[int]
    busy: list[int]
    waiting: list[int]
    replicas: list[int]


class Series(Struct, frozen=True, kw_only=True):
    """Columns of equal length. Each row covers the window that ends at `time_s`, and counts requests as they end."""

    time_s: list[float]
    arrivals_per_s: list[float]
    goodput_per_s: list[float]
    p50_ms: list[float | None]
    p99_ms: list[float | None]
    failures_per_s: dict[str, list[float]]
    layers: list[LayerSeries]


class Interval(Struct, frozen=True):
    """A mean over several runs, with its 95% confidence interval."""

    mean: float
    low: float
    high: float


class Result(Struct, frozen=True, kw_only=True):
    title: str
    seed: int
    duration_s: float
    summary: Summary
    services: dict[str, Summary]
    layers: list[Layer]
    bottleneck: str
    binds: str | None
    stages: list[Period]
    errors: dict[str, str]
    """For each cause of failure, the text that the caller would see."""
    events: dict[str, int]
    """Things that no caller sees as a failure: notices, reserve launches, evictions, leaks, orphans, reparses."""
    assumptions: list[str]
    goal_met: bool | None
    """None when there is no goal."""
    goal_misses: list[str]
    series: Series
    runs: int = 1
    intervals: dict[str, Interval] = {}
    """With several runs: `throughput_per_s`, `failure_share`, `p50_ms`, `p99_ms` and `peak_server_connections`."""
