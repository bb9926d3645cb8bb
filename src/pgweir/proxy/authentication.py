"""Checking who a client is. Until that is done, an unknown user cannot be told from a wrong password."""

import asyncio
import hmac
import secrets
from collections import Counter
from itertools import chain, islice
from typing import TYPE_CHECKING, Final

from pgweir.proxy import backend, scram, talk
from pgweir.proxy.config import CONSOLE
from pgweir.proxy.databases import Database
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.parameters import assignments
from pgweir.proxy.engine.route import Route
from pgweir.proxy.engine.server import Server
from pgweir.proxy.passwords import Form, Secret
from pgweir.proxy.refusal import Refusal

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

_CLEARTEXT: Final = 3
_MAX_ANSWER: Final = 4096
_MAX_PASSWORD: Final = 65_535
"""PostgreSQL's own limit. A cloud provider's token can be far longer than a password."""
_CONFIG_ERROR: Final = "bouncer config error"
_SAMPLE: Final = 64


async def authenticate(proxy: Proxy, client: Client, database: Database) -> None:
    settings, user, target = proxy.config.settings, client.identity.user, database.target
    method = settings.auth_type
    if method == "any":
        if target and not target.user:
            raise _misconfigured(proxy, "auth_type=any requires forced user")
        return
    secret = proxy.config.secrets.get(user)
    auth_user = (target and target.auth_user) or settings.auth_user
    looks_up = secret is None and bool(auth_user) and (target is not None or database.name == CONSOLE)
    if looks_up:
        secret = await _look_up(proxy, database, auth_user, user)
    if secret is None:
        proxy.log.info(f"no such user: {user}")
    if method == "trust":
        if secret is None:
            raise Refusal("no such user" if looks_up else '"trust" authentication failed')
    elif method == "cert":
        if secret is None or _common_name(client) != user:
            raise Refusal("certificate authentication failed")
    else:
        if secret is None or not secret.text or (method == "scram-sha-256" and secret.form == "md5"):
            form = "scram" if method == "scram-sha-256" else _usual_form(proxy, database)
            secret = Secret.decoy(user, form, settings.scram_iterations)
        await _check_password(client, secret, method, settings.scram_iterations)


async def _check_password(client: Client, secret: Secret, method: str, iterations: int) -> None:
    if method == "plain":
        right = secret.matches(wire.decode((await _challenge(client, _CLEARTEXT)).removesuffix(b"\0")))
    elif method == "md5" and secret.form != "scram":
        salt = secrets.token_bytes(4)
        right = hmac.compare_digest(await _challenge(client, 5, salt), secret.md5_answer(salt) + b"\0")
    else:
        mechanism, _, first = (await _challenge(client, 10, wire.strings(scram.MECHANISM, ""))).partition(b"\0")
        if wire.decode(mechanism) != scram.MECHANISM:
            raise Refusal("client selected an invalid SASL authentication mechanism")
        verifier = scram.Verifier(secret.client_keys(max(1, iterations)), first[4:])
        last = verifier.verify(await _challenge(client, 11, verifier.challenge))
        if last is None:
            raise Refusal("SASL authentication failed")
        client.send(wire.message(b"R", wire.int32(12) + last))
        return
    if not right:
        raise Refusal("password authentication failed")


async def _challenge(client: Client, code: int, body: bytes = b"") -> bytes:
    client.send(wire.message(b"R", wire.int32(code) + body))
    try:
        letter, answer = await talk.read_message(client, _MAX_PASSWORD if code == _CLEARTEXT else _MAX_ANSWER)
    except wire.ProtocolError:
        letter = b""
    if letter != b"p":
        raise Refusal("password authentication failed")
    return answer


def _usual_form(proxy: Proxy, database: Database) -> Form:
    """The form that most users' secrets have, since it decides how they are asked for their passwords."""
    known = islice(chain(database.looked_up.values(), proxy.config.secrets.values()), _SAMPLE)
    forms = Counter(secret.form == "scram" for secret in known)
    return "scram" if forms[True] >= forms[False] else "md5"


def _common_name(client: Client) -> str | None:
    certificate = client.tls.session.getpeercert() if client.tls else None
    subject = (certificate or {}).get("subject", ())
    return next((part[1] for name in subject for part in name if part[0] == "commonName"), None)


async def _look_up(proxy: Proxy, database: Database, auth_user: str, user: str) -> Secret | None:
    """Run `auth_query`. It is run at every login, so that a changed password counts at once."""
    settings, target = proxy.config.settings, database.target
    name = (target and target.auth_dbname) or settings.auth_dbname or database.name
    if name == CONSOLE:
        raise _misconfigured(proxy, 'cannot use the reserved "pgbouncer" database as an auth_dbname')
    source = proxy.databases.find(name)
    if source is None:
        raise _misconfigured(proxy, f'authentication database "{name}" is not configured.')
    if source.disabled:
        raise Refusal(f'authentication database "{name}" is disabled')
    route = proxy.databases.route(source, auth_user, forced=False)
    request = wire.query_with((target and target.auth_query) or settings.auth_query, user)
    server = await backend.borrow(proxy, route)
    # A client that hangs up must not cost the server connection.
    rows = await asyncio.shield(proxy.spawn(_ask(proxy, route, server, request)))
    if rows is None:
        raise Refusal(_CONFIG_ERROR)
    if not rows:
        return None
    secret = database.looked_up[user] = Secret.renewed(database.looked_up.get(user), user, rows[-1][1] or "")
    return secret


async def _ask(proxy: Proxy, route: Route, server: Server, request: bytes) -> list[list[str | None]] | None:
    """No client's parameters may be in force: its `search_path` could choose the function that is called."""
    error = ""
    if server.values != route.defaults:
        error = (await talk.ask(server, wire.query(assignments(route.defaults, server.values)))).error
        server.assume(route.defaults)
    if not error:
        chore = await talk.ask(server, request)
        if not (error := chore.error) and all(len(row) == 2 for row in chore.rows):
            server.give_back()
            return chore.rows
    proxy.log.error(f"S: error in auth_query: {error or 'expected 2 columns'}")
    server.close("error response from auth_query")
    return None


def _misconfigured(proxy: Proxy, why: str) -> Refusal:
    proxy.log.error(why)
    return Refusal(_CONFIG_ERROR)
