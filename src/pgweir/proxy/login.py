"""A client, from its first byte to its first ReadyForQuery."""

import asyncio
import os
import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from pgweir.core.admission import Cap, admit
from pgweir.proxy import authentication, backend, console, sockets, startup, talk, tls
from pgweir.proxy.config import CONSOLE, listed
from pgweir.proxy.databases import Database
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.route import MODES, Route
from pgweir.proxy.engine.wire import ProtocolError
from pgweir.proxy.refusal import Refusal
from pgweir.stack import errors

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy
    from pgweir.stack import PoolRules

_TLS_HANDSHAKE: Final = b"\x16"
_CONSOLE_GREETING: Final = {
    "server_version": "1.26.0/bouncer", "client_encoding": "UTF8", "server_encoding": "UTF8", "DateStyle": "ISO",
    "TimeZone": "GMT", "standard_conforming_strings": "on", "is_superuser": "on",
}  # fmt: skip


@dataclass(slots=True)
class Identity:
    """What is known of a client, beyond what the relay needs."""

    address: Any
    user: str = "(nouser)"
    database: Database | None = None
    rules: PoolRules | None = None
    caps: list[Cap] = field(default_factory=list)
    key: bytes = b""
    """Its cancel key, once it has logged in."""
    is_admin: bool = False
    task: asyncio.Task[None] | None = None


def label(client: Client) -> str:
    who = client.identity
    database = who.database.name if who.database else "(nodb)"
    return f"C-{client.number:#x}: {database}/{who.user}@{sockets.place(who.address)}"


async def serve(proxy: Proxy, client: Client) -> None:
    try:
        await _Login(proxy, client).run()
    except ConnectionError:
        client.lost()
    except Refusal as refusal:
        client.close(refusal.text, True, refusal.code)
    except Exception as error:
        client.failed(error)
    finally:
        client.identity.task = None


class _Login:
    def __init__(self, proxy: Proxy, client: Client) -> None:
        self.proxy, self.client, self.who = proxy, client, client.identity

    async def run(self) -> None:
        proxy, client, who = self.proxy, self.client, self.who
        version, body = await self._negotiate()
        if version == wire.CANCEL_REQUEST:
            await self._cancel(body)
            return
        asked = self._read_startup(version, body)
        who.user = asked.user
        database = who.database = proxy.databases.find(asked.database) or Database(asked.database, None)
        trusted = self._admit(database)
        if proxy.config.settings.log_connections:
            how = f"tls={talk.cipher_of(client) or 'no'} replication=no"
            proxy.log.info(f"{label(client)} login attempt: db={database.name} user={who.user} {how}")
        if not trusted:
            await authentication.authenticate(proxy, client, database)
        if database.name == CONSOLE:
            if not who.is_admin and not self._is_listed("stats_users") and proxy.config.settings.auth_type != "any":
                raise Refusal("not allowed")
            self._welcome(database, _CONSOLE_GREETING)
            await console.serve(proxy, client)
        else:
            await self._enter_pool(database, asked.values)

    async def _negotiate(self) -> tuple[int, bytes]:
        """Settle on encryption. Returns the code and the rest of the packet that follows."""
        client, context = self.client, self.proxy.config.client_tls
        if context and await talk.peek(client, 1) == _TLS_HANDSHAKE:
            await talk.shake_hands(client, context)
            if not client.tls or client.tls.session.selected_alpn_protocol() != tls.ALPN:
                raise ProtocolError("direct TLS requires the ALPN protocol postgresql")
        offers = set() if client.tls else {wire.SSL_REQUEST, wire.GSS_REQUEST}
        while True:
            length = int.from_bytes(await talk.peek(client, 4))
            if not 8 <= length <= startup.MAX_PACKET:
                raise ProtocolError("bad packet header")
            packet = await talk.read(client, length)
            code = int.from_bytes(packet[4:8])
            if code not in offers:
                return code, packet[8:]
            offers.remove(code)
            if code == wire.GSS_REQUEST or not context or not isinstance(self.who.address, tuple):
                client.send(b"N")
            elif client.inbox is not None:  # Anyone on the way could have put it there.
                raise ProtocolError("received unencrypted data after SSL request")
            else:
                client.send(b"S")
                await talk.shake_hands(client, context)
                offers.clear()

    def _read_startup(self, version: int, body: bytes) -> startup.Startup:
        config = self.proxy.config
        if version >> 16 != 3:
            raise ProtocolError(f"unsupported frontend protocol {version >> 16}.{version & 0xFFFF}")
        over_tcp = isinstance(self.who.address, tuple)
        if config.settings.client_tls_sslmode in tls.REQUIRED and over_tcp and not self.client.tls:
            raise ProtocolError("SSL required")
        asked = startup.parse(body, self.proxy.relay.tracked, config.ignored_parameters)
        if version != wire.PROTOCOL or asked.extensions:
            answer = wire.int32(wire.PROTOCOL) + wire.int32(len(asked.extensions)) + wire.strings(*asked.extensions)
            self.client.send(wire.message(b"v", answer))
        return asked

    def _admit(self, database: Database) -> bool:
        """Take a place under the client caps. Returns whether the client needs no authentication."""
        proxy, who = self.proxy, self.who
        at_console = database.name == CONSOLE
        is_owner = at_console and who.user == CONSOLE and sockets.peer_of(self.client.sock)[1] == os.getuid()
        who.is_admin = is_owner or (at_console and self._is_listed("admin_users"))
        if proxy.stopping and not at_console:
            raise Refusal("pooler is shutting down")
        if database.disabled:
            raise Refusal(f'database "{database.name}" is disabled')
        rules = who.rules = proxy.databases.rules_for(database, who.user)
        caps = [proxy.client_cap, database.cap, proxy.databases.user(who.user).cap]
        caps[1].most, caps[2].most = rules.max_db_client_connections.value, rules.max_user_client_connections.value
        # The console stays within reach when it is needed most.
        exempt = 3 if who.is_admin else 1 if at_console else 0
        if full := admit(caps[exempt:]):
            raise Refusal(full.name)
        for cap in caps[:exempt]:
            cap.used += 1
        who.caps = caps
        return is_owner

    def _is_listed(self, setting: str) -> bool:
        return self.who.user in listed(getattr(self.proxy.config.settings, setting))

    async def _enter_pool(self, database: Database, values: dict[str, str]) -> None:
        proxy, client = self.proxy, self.client
        if database.target is None:  # Said only now, so that strangers cannot list the databases.
            raise Refusal(errors.NO_SUCH_DATABASE.format(name=database.name))
        route = client.route = proxy.databases.route(database, self.who.user)
        proxy.databases.count_client(route, 1)
        while route.greeting is None:
            await backend.await_greeting(proxy, route)
        if proxy.config.settings.application_name_add_host:
            name = values.get("application_name", "app")
            values["application_name"] = f"{name} - {sockets.place(self.who.address)}"
        client.values = proxy.relay.values.of(route.defaults | values)
        parameters = {name: values.get(name.lower(), value) for name, value in route.greeting.items()}
        self._welcome(database, parameters | self._about(route))
        client.resume()

    def _about(self, route: Route) -> dict[str, str]:
        pooler = self.proxy.config.pooler
        return {
            "pgbouncer.version": pooler.version.value,
            "pgbouncer.pool_mode": MODES[route.mode],
            "pgbouncer.max_prepared_statements": str(pooler.max_prepared_statements.value),
        }

    def _welcome(self, database: Database, parameters: dict[str, str]) -> None:
        # Drivers show the first half as a process id, so it is kept positive.
        key = self.who.key = secrets.randbits(63).to_bytes(8)
        self.proxy.logged_in(self.client)
        database.counters.client_login_count += 1
        notice = self.proxy.config.settings.login_notify_message
        parts = [wire.message(b"R", wire.int32(0)), wire.parameter_statuses(parameters), wire.message(b"K", key)]
        self.client.send(b"".join([*parts, wire.notice(notice) if notice else b"", wire.READY]))

    async def _cancel(self, key: bytes) -> None:
        """The connection stays open until the request has been passed on, which is how its sender knows."""
        target = self.proxy.keys.get(key)
        if target is None:
            self.client.close("bad cancel key", False)
            return
        server, withdrawn = target.server, target.give_up()
        if target.waiting:
            if server is not None:
                server.abandon()
            if server is not None or withdrawn:
                target.refuse("canceling statement due to user request", "57014")
        elif server is not None and server.replies.owed:
            await asyncio.shield(backend.cancel(self.proxy, server))
        self.client.close("successfully sent cancel request", False)
