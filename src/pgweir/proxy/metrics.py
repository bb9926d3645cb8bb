"""The Prometheus endpoint: the console's figures over HTTP."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from pgweir.proxy import show, stats

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_COUNTERS: Final = {
    "xact_count": ("transactions", "Transactions begun."),
    "query_count": ("queries", "Queries begun."),
    "server_assignment_count": ("server_assignments", "Times that a client was given a server."),
    "client_login_count": ("client_logins", "Clients that logged in."),
    "received": ("received_bytes", "Bytes from clients."),
    "sent": ("sent_bytes", "Bytes to clients."),
    "xact_time": ("transaction_seconds", "Time in transactions, waits included."),
    "query_time": ("query_seconds", "Time in queries, waits included."),
    "wait_time": ("wait_seconds", "Time that clients waited for a server, and got one."),
}
_BUDGET: Final = {
    "usable": "Slots of the server that ordinary roles can take.",
    "connections": "Connections that this process holds.",
    "allowed": "Connections that it may hold until the next count.",
    "peers": "Other instances of the proxy.",
    "peer_connections": "Connections of other instances.",
    "other_connections": "Connections of all other clients.",
}
_PATIENCE_S: Final = 10


def start(proxy: Proxy, loop: asyncio.AbstractEventLoop) -> None:
    settings, registry = proxy.config.settings, CollectorRegistry()
    registry.register(_Figures(proxy, loop))
    ProcessCollector(registry=registry)
    try:
        start_http_server(settings.metrics_port, settings.metrics_addr, registry)
    except OSError as error:
        raise proxy.config.error("metrics_port", f"cannot be listened on: {error.strerror}") from None


class _Figures(Collector):
    def __init__(self, proxy: Proxy, loop: asyncio.AbstractEventLoop) -> None:
        self._proxy, self._loop = proxy, loop

    def collect(self) -> list[Metric]:
        """Called on the HTTP server's thread, which must not look at the pools itself."""

        async def snapshot() -> list[Metric]:
            return list(_families(self._proxy))

        return asyncio.run_coroutine_threadsafe(snapshot(), self._loop).result(_PATIENCE_S)


def _families(proxy: Proxy) -> Iterator[Metric]:
    pool = ["database", "user"]
    clients = GaugeMetricFamily("pgweir_pool_clients", "Clients of a pool.", labels=[*pool, "state"])
    servers = GaugeMetricFamily("pgweir_pool_servers", "Server connections of a pool.", labels=[*pool, "state"])
    waits = GaugeMetricFamily("pgweir_pool_max_wait_seconds", "The wait of the first client in line.", labels=pool)
    for row in show.pools(proxy).records():
        labels = [_label(row[name]) for name in pool]
        for state in ("active", "waiting"):
            clients.add_metric([*labels, state], row[f"cl_{state}"])
        for state in show.SERVER_STATES:
            servers.add_metric([*labels, state], row[f"sv_{state}"])
        waits.add_metric(labels, row["maxwait"] + row["maxwait_us"] / 1e6)
    yield from (clients, servers, waits)
    totals = {name: stats.totals(database.counters) for name, database in proxy.databases.by_name.items()}
    for key, (name, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(f"pgweir_{name}", meaning, labels=["database"])
        for database, total in totals.items():
            counter.add_metric([_label(database)], total[key] / (1e6 if key.endswith("_time") else 1))
        yield counter
    budgets = show.budgets(proxy).records()
    for name, meaning in _BUDGET.items():
        gauge = GaugeMetricFamily(f"pgweir_budget_{name}", meaning, labels=["server"])
        for row in budgets:
            if row[name] is not None:
                gauge.add_metric([row["server"]], row[name])
        yield gauge
    yield CounterMetricFamily("pgweir_shed", "Requests refused by max_waiting or queue_target.", proxy.shed)
    yield CounterMetricFamily("pgweir_leaks", "Servers held for longer than leak_threshold.", proxy.janitor.leaks)


def _label(name: str) -> str:
    return name.encode(errors="replace").decode()
