"""The admin console: the commands of PgBouncer's `pgbouncer` database."""

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from pgweir.proxy import show, talk
from pgweir.proxy.config import CONSOLE
from pgweir.proxy.databases import Database
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.channel import CHUNK
from pgweir.proxy.engine.client import Client
from pgweir.stack import InputError, errors

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_COMMAND: Final = re.compile(r'(\w++)(?:\s++(?:"((?:[^"]|"")++)"|([^\s"]++)))?')
_SET: Final = re.compile(r"set\s++(\w++)\s*+(?:=|to\b)\s*+(?:'((?:[^']|'')*+)'|([^\s']++))", re.IGNORECASE)
_COMMENT: Final = re.compile(r"\A(?:\s++|--[^\n]*+|/\*(?:[^*]|\*(?!/))*+\*/)*+")
# Drivers set these as they connect.
_HARMLESS: Final = frozenset({
    "application_name", "client_encoding", "datestyle", "default_transaction_isolation", "extra_float_digits",
    "standard_conforming_strings", "timezone",
})  # fmt: skip
_HELP: Final = f"""Console usage
\tSHOW HELP|{"|".join(name.upper() for name in show.TABLES)}
\tSET key = arg
\tRELOAD
\tPAUSE|RESUME|RECONNECT|KILL|WAIT_CLOSE [<db>]
\tDISABLE|ENABLE <db>
\tKILL_CLIENT <client_id>
\tSHUTDOWN [WAIT_FOR_SERVERS|WAIT_FOR_CLIENTS]"""
_POLL_S: Final = 0.02


class _Failure(Exception):
    def __init__(self, text: str, code: str = wire.PROTOCOL_VIOLATION) -> None:
        self.answer = wire.error(text, "ERROR", code)


async def serve(proxy: Proxy, client: Client) -> None:
    console, counters = _Console(proxy, client), proxy.databases.by_name[CONSOLE].counters
    while True:
        while client.backlog is not None:
            await talk.news(client)
        letter, body = await talk.read_message(client, CHUNK)
        client.request_us = proxy.relay.now_us
        if letter == b"X":
            client.close("client close request", False)
            return
        if letter == b"Q":
            counters.xact_count += 1
            counters.query_count += 1
            try:
                answer = await console.run(wire.decode(body.partition(b"\0")[0]))
            except _Failure as failure:
                answer = failure.answer
        else:
            client.send(_Failure("extended query protocol not supported by admin console").answer)
            while letter != b"S":
                letter, _ = await talk.read_message(client, CHUNK)
            answer = b""
        client.send(answer + wire.READY)


def _done(tag: str) -> bytes:
    return wire.message(b"C", wire.strings(tag))


class _Console:
    def __init__(self, proxy: Proxy, client: Client) -> None:
        self.proxy, self.client, self.databases = proxy, client, proxy.databases

    async def run(self, sql: str) -> bytes:
        text = _COMMENT.sub("", sql).rstrip("; \t\r\n")
        invalid = _Failure(f"invalid command '{sql[:200]}', use SHOW HELP;")
        if not text:
            return wire.message(b"I")
        if match := _SET.fullmatch(text):
            return self._set(match[1].lower(), match[3] or match[2].replace("''", "'"))
        if not (match := _COMMAND.fullmatch(text)):
            raise invalid
        command, argument = match[1].upper(), match[3] or (match[2] or "").replace('""', '"')
        if command == "SHOW":
            if argument.lower() == "help":
                return wire.notice(_HELP) + _done("SHOW")
            if table := show.TABLES.get(argument.lower()):
                return table(self.proxy).encoded() + _done("SHOW")
            raise invalid
        action = getattr(self, f"do_{command.lower()}", None)
        if action is None or (command in ("DISABLE", "ENABLE", "KILL_CLIENT") and not argument):
            raise invalid
        self._need_admin()
        self.proxy.log.info(f"{command} '{argument}' command issued" if argument else f"{command} command issued")
        finished: Callable[[], bool] | None = action(argument)
        while finished and not finished():
            await asyncio.sleep(_POLL_S)
        return _done(command)

    def _need_admin(self) -> None:
        if not self.client.identity.is_admin:
            raise _Failure("admin access needed")

    def _database(self, name: str, verb: str) -> Database:
        if name == CONSOLE:
            raise _Failure(f"cannot {verb} admin db: {name}")
        if database := self.databases.find(name):
            return database
        raise _Failure(errors.NO_SUCH_DATABASE.format(name=name))

    def _chosen(self, name: str, verb: str) -> list[Database]:
        everything = [database for database in self.databases.by_name.values() if database.name != CONSOLE]
        return [self._database(name, verb)] if name else everything

    def _set(self, key: str, value: str) -> bytes:
        if key in _HARMLESS:
            return _done("SET")
        self._need_admin()
        try:
            self.proxy.configure(self.proxy.config.with_setting(key, value))
        except InputError as error:
            raise _Failure(f"SET failed: {error.cause}") from None
        return _done(f"SET {key}={value}")

    # A command may return a test of whether it has finished.

    def do_reload(self, _: str) -> None:
        if not self.proxy.reload():
            raise _Failure("RELOAD failed, see logs for additional details", "F0000")

    def do_pause(self, name: str) -> Callable[[], bool]:
        if self.databases.paused:
            raise _Failure("already suspended/paused")
        database = self._database(name, "pause") if name else None
        paused = database or self.databases
        paused.paused = True
        self.databases.apply_pause()

        def finished() -> bool:
            if not paused.paused:
                raise _Failure("PAUSE was cancelled by RESUME")
            return not any(pool.size for pool in self.databases.pools if database in (None, pool.data.database))

        return finished

    def do_resume(self, name: str) -> None:
        if self.proxy.stopping:
            raise _Failure("pooler is shutting down")
        paused: list[Database] = [database for database in self._chosen(name, "resume") if database.paused]
        if not paused and (name or not self.databases.paused):
            raise _Failure(f"database {name} is not paused" if name else "pooler is not paused/suspended")
        if name or not self.databases.paused:
            for database in paused:
                database.paused = False
        self.proxy.pause(bool(name) and self.databases.paused)

    def do_kill(self, name: str) -> None:
        for database in self._chosen(name, "kill"):
            if name or database.routes:
                database.paused = True
                self.databases.kill(database, "database removed")
        self.databases.apply_pause()

    def do_kill_client(self, number: str) -> None:
        if not re.fullmatch(r"[0-9]{1,18}", number):
            raise _Failure("invalid client pointer supplied")
        client = next((client for client in self.proxy.clients if client.number == int(number)), None)
        if client is None:
            raise _Failure("client not found")
        client.close("admin forced disconnect")

    def do_reconnect(self, name: str) -> None:
        for database in self._chosen(name, "reconnect"):
            for route in database.routes.values():
                route.greeting = None
                route.pool.recycle(self.proxy.relay.now_us)

    def do_wait_close(self, name: str) -> Callable[[], bool]:
        database = self._database(name, "wait in") if name else None
        return lambda: not any(server.conn.stale for server in self.databases.servers(database))

    def do_disable(self, name: str) -> None:
        self._database(name, "disable").disabled = True

    def do_enable(self, name: str) -> None:
        self._database(name, "enable").disabled = False

    def do_shutdown(self, how: str) -> None:
        match how.upper():
            case "":
                self.proxy.shut_down("")
            case "WAIT_FOR_CLIENTS":
                self.proxy.shut_down("clients")
            case "WAIT_FOR_SERVERS":
                self.proxy.shut_down("servers")
            case _:
                raise _Failure(f"invalid command 'SHUTDOWN {how}', use SHOW HELP;")
