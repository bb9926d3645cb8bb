"""A pooler's instances, with their client caps, their pools and the limits between those."""

from typing import Final, final

from pgweir.core.admission import Cap
from pgweir.core.effects import Cause, Close, Open, Reason
from pgweir.core.limit import Limit
from pgweir.core.parts import Conn
from pgweir.core.policy import microseconds
from pgweir.policies import pooler_policy
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.postgres import Backend, Postgres
from pgweir.sim.engine.world import ROUND_TRIP_US, Driver, Failure, World
from pgweir.stack import UNLIMITED, Pooler, PoolRules, errors

_BUDGET_PERIOD_US: Final = 1_000_000
_CAP_ERRORS: Final = {
    "max_client_conn": errors.MAX_CLIENT_CONN,
    "max_db_client_connections": errors.MAX_DB_CLIENT_CONNECTIONS,
    "max_user_client_connections": errors.MAX_USER_CLIENT_CONNECTIONS,
}


def fatal(cause: str, text: str) -> Failure:
    return Failure(cause, f"FATAL: {text}")


def turned_away(cap: Cap) -> Failure:
    return fatal(cap.name, _CAP_ERRORS[cap.name])


@final
class Fleet:
    """All instances of one pooler."""

    def __init__(self, world: World, pooler: Pooler) -> None:
        self.world = world
        self.pooler = pooler
        self.meter = Meter()
        self.own = pooler.kind.value == "pgweir"
        self.connect_us = microseconds(pooler.connect_time.value)
        self.shared: list[Instance] = []
        self._budgets: dict[Postgres, Limit] = {}

    def start(self) -> None:
        if not self.pooler.sidecar.value:
            self.shared = [Instance(self) for _ in range(self.pooler.replicas.value)]

    def budget(self, postgres: Postgres) -> Limit:
        """pgweir's instances together keep to the slots that other clients leave."""
        if postgres not in self._budgets:
            self._budgets[postgres] = Limit("max_connections", 0, fair=True)
            self._learn(postgres)
        return self._budgets[postgres]

    def _learn(self, postgres: Postgres) -> None:
        limit = self._budgets[postgres]
        mine = sum(pool.size - pool.opening for pool in limit.pools)
        limit.resize(
            max(1, postgres.slots.most - postgres.slots.used + mine - self.pooler.server_headroom.value),
            self.world.now_us,
        )
        self.world.after(_BUDGET_PERIOD_US, lambda: self._learn(postgres))


@final
class Instance:
    """One process. It shares no count with the others."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._pools: dict[tuple[str, str], ServerPool] = {}
        self._limits: dict[tuple[str, str], Limit] = {}
        self._caps: dict[tuple[str, str], Cap] = {}
        fleet.meter.replicas += 1

    def caps(self, rules: PoolRules, login: str) -> list[Cap]:
        """In the order that PgBouncer tests them."""
        caps = [
            ("max_client_conn", "", self.fleet.pooler.max_client_conn.value),
            ("max_db_client_connections", rules.database, rules.max_db_client_connections.value),
            ("max_user_client_connections", login, rules.max_user_client_connections.value),
        ]
        return [self._caps.setdefault((name, of), Cap(name, most)) for name, of, most in caps if most < UNLIMITED]

    def pool(self, rules: PoolRules, postgres: Postgres) -> ServerPool:
        key = (rules.database, rules.user)
        if key not in self._pools:
            servers = self._pools[key] = ServerPool(self.fleet, rules, postgres)
            servers.pool.data = servers
            self.fleet.meter.pools.append(servers.pool)
            for name, of, most in (
                ("max_db_connections", rules.database, rules.max_db_connections.value),
                ("max_user_connections", rules.user, rules.max_user_connections.value),
            ):
                if most < UNLIMITED:
                    servers.pool.join(self._limits.setdefault((name, of), Limit(name, most, self.fleet.own)))
            if self.fleet.own and self.fleet.pooler.server_budget.value:
                servers.pool.join(self.fleet.budget(postgres))
            servers.pool.keep_minimum(True, self.fleet.world.now_us)
        return self._pools[key]

    def stop(self) -> None:
        self.fleet.meter.replicas -= 1
        for servers in self._pools.values():
            servers.pool.stop(self.fleet.world.now_us)


@final
class ServerPool(Driver):
    """The server connections of one (database, user) pair. Each connection's `data` is its backend."""

    def __init__(self, fleet: Fleet, rules: PoolRules, postgres: Postgres) -> None:
        super().__init__(fleet.world, f"{rules.database}\0{rules.user}", pooler_policy(fleet.pooler, rules))
        self.fleet = fleet
        self.welcomed = False
        """It has seen a server's parameters, so it can answer logins without one."""
        self.resets = bool(fleet.pooler.server_reset_query.value) and (
            rules.pool_mode.value == "session" or fleet.pooler.server_reset_query_always.value
        )
        self._rules = rules
        self._postgres = postgres

    def give_back(self, conn: Conn) -> None:
        if self.resets:
            backend: Backend = conn.data
            backend.statements.clear()
            backend.names.clear()
            self.pool.reset(conn, self.world.now_us)
        else:
            self.pool.release(conn, self.world.now_us)

    def failure(self, cause: Cause, refusal: object) -> Failure:
        """What a client is told when it gets no server."""
        pooler = self.fleet.pooler
        if cause is Cause.TIMEOUT:
            if 0 < pooler.query_timeout.value <= self._rules.query_wait_timeout.value:
                return fatal("query_timeout", errors.QUERY_TIMEOUT_QUEUED)
            return fatal("query_wait_timeout", errors.QUERY_WAIT_TIMEOUT)
        if cause is Cause.QUEUE_FULL:
            return Failure("queue_full", f"ERROR: {errors.QUEUE_FULL}")
        if cause is Cause.SHED:
            return Failure("shed", f"ERROR: {errors.OVERLOADED}")
        if cause is Cause.STOPPED or not isinstance(refusal, Failure):
            return Failure("connection_closed", "server closed the connection unexpectedly")
        if cause is Cause.REFUSED:
            return refusal
        text = errors.LOGIN_FAILING if pooler.release >= (1, 24) else errors.LOGIN_FAILING_BEFORE_1_24
        return fatal("server_login_failing", text.format(error=refusal.text.removeprefix("FATAL: "))[:127])

    def open(self, effect: Open) -> None:
        if effect.from_reserve:
            self.world.count("reserve_connections")
        self.world.after(self._postgres.connect_us, lambda: self._log_in(effect.conn))

    def _log_in(self, conn: Conn) -> None:
        backend = self._postgres.login(self._rules.user, self._rules.dbname)
        if isinstance(backend, Failure):
            self.fleet.meter.usage.refused += 1
            self.pool.refused(conn, backend, self.world.now_us)
        else:
            conn.data = backend
            self.welcomed = True
            self.fleet.meter.opened()
            self.pool.opened(conn, self.world.now_us)

    def clean(self, conn: Conn) -> None:
        self.world.after(ROUND_TRIP_US, lambda: self.pool.cleaned(conn, self.world.now_us))

    def close(self, effect: Close) -> None:
        backend: Backend = effect.conn.data
        if effect.reason is Reason.EVICTED:
            self.world.count("evictions")
        elif effect.reason is Reason.LIFETIME:
            self.world.count("lifetime_closes")
        if self.fleet.own:
            backend.abort()
        backend.disconnect()
        self.fleet.meter.open -= 1
        self.pool.closed(effect.conn, self.world.now_us)
