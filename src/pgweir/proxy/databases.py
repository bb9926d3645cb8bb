"""The databases, users and pools that exist now, and how a configuration is laid over them."""

import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from msgspec import structs

from pgweir.core.admission import Cap
from pgweir.core.limit import Limit
from pgweir.core.policy import Policy
from pgweir.core.pool import Pool
from pgweir.policies import pooler_policy
from pgweir.proxy.budget import Budget
from pgweir.proxy.config import CONSOLE, Target
from pgweir.proxy.engine.route import MODES, SESSION, Counters, Route
from pgweir.proxy.engine.server import Server
from pgweir.proxy.passwords import Secret
from pgweir.proxy.stats import Averages
from pgweir.stack import UNLIMITED, PoolRules, errors

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_MAX_CACHED_RULES: Final = 4096


class Database:
    """A name that clients ask for. It has no `target` if it is the console's, or is not configured."""

    def __init__(self, name: str, target: Target | None) -> None:
        self.name, self.target = name, target
        self.routes: dict[str, Route] = {}
        self.cap = Cap(errors.MAX_DB_CLIENT_CONNECTIONS, UNLIMITED)
        self.limit = Limit("max_db_connections", UNLIMITED)
        self.counters = Counters()
        self.averages = Averages()
        self.looked_up: dict[str, Secret] = {}
        """What `auth_query` has returned, for logging in to the server."""
        self.password: Secret | None = None
        self.paused = self.disabled = False
        self.turn = 0
        """Which of its hosts is next."""


class User:
    def __init__(self) -> None:
        self.cap = Cap(errors.MAX_USER_CLIENT_CONNECTIONS, UNLIMITED)
        self.limit = Limit("max_user_connections", UNLIMITED)


class Databases:
    def __init__(self, proxy: Proxy) -> None:
        self.by_name = {CONSOLE: Database(CONSOLE, None)}
        self.users: dict[str, User] = {}
        self.budgets: dict[str, Budget] = {}
        self.pools: set[Pool] = set()
        """Also those that have been replaced or removed, and still have connections."""
        self.paused = False
        self._proxy = proxy
        self._rules: dict[tuple[str, str], PoolRules] = {}

    def routes(self) -> list[Route]:
        return [route for database in self.by_name.values() for route in database.routes.values()]

    def servers(self, database: Database | None = None) -> Iterator[Server]:
        for pool in list(self.pools):
            if database is None or pool.data.database is database:
                yield from [conn.data for conn in pool.conns if conn.data is not None]

    def find(self, name: str) -> Database | None:
        if name not in self.by_name and (target := self._proxy.config.target_of(name)):
            self.by_name[name] = Database(name, target)
            if name not in self._proxy.config.targets:
                self._proxy.log.info(f"registered new auto-database: {name}")
        return self.by_name.get(name)

    def user(self, name: str) -> User:
        return self.users.get(name) or self.users.setdefault(name, User())

    def rules_for(self, database: Database, login: str) -> PoolRules:
        if len(self._rules) > _MAX_CACHED_RULES:
            self._rules.clear()
        key = (database.name, login)
        return self._rules.get(key) or self._rules.setdefault(key, self._proxy.config.rules_for(*key))

    def route(self, database: Database, login: str, forced: bool = True) -> Route:
        """The pool of a login. Unless `forced`, the entry's `user` does not take its place."""
        user = (forced and database.target and database.target.user) or login
        if user not in database.routes:
            rules = self._pool_rules(database, user)
            route = database.routes[user] = Route(database, database.counters, rules, self._new_pool(database, rules))
            route.pool.data = route
            route.used_us = self._proxy.relay.now_us
            self._configure(route)
        return database.routes[user]

    def count_client(self, route: Route, change: int) -> None:
        route.clients += change
        route.used_us = self._proxy.relay.now_us
        if route.clients == max(change, 0):
            self._fill(route)

    def secret_of(self, route: Route) -> Secret:
        """What a pool logs in to its server with."""
        database, user = route.database, route.rules.user
        if database.target and database.target.password and database.target.user == user:
            database.password = Secret.renewed(database.password, user, database.target.password)
            return database.password
        return self._proxy.config.secrets.get(user) or database.looked_up.get(user) or Secret(user, "")

    def configure(self) -> None:
        """Bring everything into line with the proxy's configuration."""
        config, now_us = self._proxy.config, self._proxy.relay.now_us
        self._rules.clear()
        for database in list(self.by_name.values()):
            target = config.target_of(database.name)
            if database.name == CONSOLE or target == database.target:
                continue
            if target is None:
                self.kill(database, "database removed")
                self.remove(database)
                continue
            database.target, database.password, database.turn = target, None, 0
            for route in database.routes.values():
                route.greeting = None
                route.pool.recycle(now_us)
        for route in self.routes():
            self._configure(route)
        for name, target in config.targets.items():
            entry = self.find(name) if name != "*" else None
            if entry and target.user and self.rules_for(entry, target.user).min_pool_size.value:
                self.route(entry, target.user)

    def apply_pause(self) -> None:
        for route in self.routes():
            route.pool.pause(self.paused or route.database.paused, self._proxy.relay.now_us)

    def kill(self, database: Database, reason: str) -> None:
        for client in list(self._proxy.clients):
            if client.identity.database is database:
                client.close(reason)
        for server in self.servers(database):
            server.close(reason)

    def remove(self, database: Database) -> None:
        for route in list(database.routes.values()):
            self.remove_route(route)
        database.target = None
        del self.by_name[database.name]

    def remove_route(self, route: Route) -> None:
        route.pool.stop(self._proxy.relay.now_us)
        del route.database.routes[route.rules.user]

    def _pool_rules(self, database: Database, user: str) -> PoolRules:
        """A pool that several logins share has the longest of their wait timeouts. The janitor sees to the rest."""
        config, target = self._proxy.config, database.target
        if target and target.user and target.user != user:  # The pool of auth_user, beside a forced user's.
            entry = config.rules_for(database.name, user).entry.with_(user=None)
            rules = config.pooler.with_(databases=[entry]).rules_for(database.name, user)
            assert rules is not None
            return rules
        logins = ["", *(entry.name for entry in config.pooler.users)] if target and target.user else [user]
        waits = (config.rules_for(database.name, login).query_wait_timeout for login in logins)
        longest = max(waits, key=lambda wait: wait.value)
        return structs.replace(self.rules_for(database, user), query_wait_timeout=longest)

    def _policy(self, rules: PoolRules) -> Policy:
        return pooler_policy(self._proxy.config.pooler, rules)

    def _new_pool(self, database: Database, rules: PoolRules) -> Pool:
        pool = Pool(f"{database.name}\0{rules.user}", self._policy(rules), self._proxy.relay.outbox, random.random)
        self.pools.add(pool)
        return pool

    def _budget_of(self, database: Database) -> Budget | None:
        """A list of hosts has none: its connections cannot be steered to the server that has room."""
        target = database.target
        if not self._proxy.config.settings.server_budget or target is None or "," in target.host:
            return None
        name = f"{target.host or 'unix'}:{target.port}"
        return self.budgets.get(name) or self.budgets.setdefault(name, Budget(self._proxy, name))

    def _configure(self, route: Route) -> None:
        database, pooler, now_us = route.database, self._proxy.config.pooler, self._proxy.relay.now_us
        rules = route.rules = self._pool_rules(database, route.rules.user)
        route.mode = MODES.index(rules.pool_mode.value)
        route.max_statements = rules.tracked_statements
        resets = route.mode == SESSION or pooler.server_reset_query_always.value
        route.resets = resets and bool(pooler.server_reset_query.value)
        old, budget = route.pool, self._budget_of(database)
        if route.budget and route.budget is not budget:  # Its connections stay under the old server's limit.
            route.pool = self._new_pool(database, rules)
            route.pool.data = route
        pool, route.budget = route.pool, budget
        for limit, most in (
            (database.limit, rules.max_db_connections.value),
            (self.user(rules.user).limit, rules.max_user_connections.value),
        ):
            if most < UNLIMITED and limit not in pool.limits:
                pool.join(limit)
            limit.resize(most, now_us)
        if budget and budget.limit not in pool.limits:
            pool.join(budget.limit)
        pool.configure(self._policy(rules), now_us)
        pool.pause(self.paused or database.paused, now_us)
        self._fill(route)
        if pool is not old:
            for waiter in old.queue.line.members():
                old.cancel(waiter)
                pool.acquire(waiter, now_us)
            old.stop(now_us)
        if self._proxy.stopping == "servers":
            pool.stop(now_us)

    def _fill(self, route: Route) -> None:
        target = route.database.target
        forced = target is not None and target.user == route.rules.user
        route.pool.keep_minimum(forced or route.clients > 0, self._proxy.relay.now_us)
