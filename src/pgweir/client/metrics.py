"""OpenTelemetry's `db.client.connection.*` metrics."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Final
from weakref import WeakSet

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from pgweir.client.engine.ledger import Ledger
from pgweir.client.subject import Subject
from pgweir.stack import UNLIMITED

_PREFIX: Final = "db.client.connection."
_BOUNDS: Final = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30)
"""In seconds. The SDK's default bounds suit milliseconds."""

_TIMES: Final = {
    "create": "The time it took to open a connection.",
    "wait": "The time it took to get a connection from the pool.",
    "use": "The time from getting a connection to returning it.",
}
_LEVELS: Final = {
    "count": ("{connection}", "Connections that are idle or in use."),
    "limit": ("{connection}", "The most connections that may be open."),
    "idle.max": ("{connection}", "The most connections that may be idle."),
    "idle.min": ("{connection}", "The fewest connections that are kept open."),
    "pending_requests": ("{request}", "Callers that wait for a connection."),
}


class PoolMetrics:
    """Levels are read when they are collected. Times cost each acquire a call, so they wait for a real provider."""

    def __init__(self, name: str, ledger: Ledger, subject: Subject, provider: MeterProvider | None) -> None:
        self._ledger = ledger
        self._subject = subject
        self._provider = provider
        self._attributes = {f"{_PREFIX}pool.name": name}
        self._instruments = _instruments(provider)
        self.open()

    def open(self) -> None:
        self._instruments.pools.add(self)

    def start_if_provided(self) -> None:
        # The API's own providers, the proxy and the no-op, drop everything.
        if not type(self._provider or metrics.get_meter_provider()).__module__.startswith(metrics.__name__):
            self._ledger.on_time = self._record

    def close(self) -> None:
        self._instruments.pools.discard(self)
        self._ledger.on_time = None

    def observe(self, metric: str) -> Iterator[Observation]:
        self._ledger.on_time = self._record  # The provider may have been set after the first acquire.
        if metric == "count":
            for state, count in (("idle", self._subject.idle()), ("used", len(self._ledger.holds))):
                yield Observation(count, {**self._attributes, f"{_PREFIX}state": state})
            return
        pool = self._subject.settings()
        value = {
            "limit": pool.max_size.value,
            "idle.max": min(pool.max_idle.value, pool.max_size.value),
            "idle.min": pool.min_size.value,
            "pending_requests": len(self._ledger.waits),
            "timeouts": self._ledger.timeouts,
        }[metric]
        if value < UNLIMITED:
            yield Observation(value, self._attributes)

    def _record(self, what: str, seconds: float) -> None:
        with suppress(Exception):  # A faulty provider must not cost the application its connection.
            self._instruments.times[what](seconds, self._attributes)


class _Instruments:
    """A meter keeps only the first callback of each instrument, so all pools of one provider share a set."""

    def __init__(self, provider: MeterProvider | None) -> None:
        self.pools: WeakSet[PoolMetrics] = WeakSet()
        self.times: dict[str, Callable[[float, dict[str, str]], None]] = {}
        meter = metrics.get_meter("pgweir", meter_provider=provider)
        for what, text in _TIMES.items():
            name = f"{_PREFIX}{what}_time"
            self.times[what] = meter.create_histogram(
                name, "s", text, explicit_bucket_boundaries_advisory=_BOUNDS
            ).record
        for metric, (unit, text) in _LEVELS.items():
            meter.create_observable_up_down_counter(_PREFIX + metric, [partial(self._observe, metric)], unit, text)
        meter.create_observable_counter(
            f"{_PREFIX}timeouts", [partial(self._observe, "timeouts")], "{timeout}", "Acquires that timed out."
        )

    def _observe(self, metric: str, _: CallbackOptions) -> list[Observation]:
        return [observation for pool in list(self.pools) for observation in pool.observe(metric)]


_instruments: Final = cache(_Instruments)
