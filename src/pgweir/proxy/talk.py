"""Conversations with a channel from a coroutine: logins, the console, and the proxy's own queries."""

import asyncio
import ssl

from pgweir.proxy.engine.channel import Channel
from pgweir.proxy.engine.server import Chore, Server
from pgweir.proxy.engine.tls import Tls
from pgweir.proxy.engine.wire import HEADER, ProtocolError


async def news(channel: Channel) -> None:
    """Wait until something has happened on the channel. Only one coroutine may."""
    if channel.closed:
        raise ConnectionError(channel.fault or "connection closed")
    channel.news = asyncio.get_running_loop().create_future()
    await channel.news


async def peek(channel: Channel, size: int) -> bytes:
    while channel.inbox is None or len(channel.inbox) < size:
        channel.set_reading(True)
        await news(channel)
    return channel.inbox.getvalue()[:size]


async def read(channel: Channel, size: int) -> bytes:
    await peek(channel, size)
    data = channel.take()
    if len(data) > size:
        channel.keep(data[size:])
    return data[:size]


async def read_message(channel: Channel, most: int) -> tuple[bytes, bytes]:
    """The letter and the body. The length is checked before any of the body is awaited."""
    length = int.from_bytes((await peek(channel, HEADER))[1:])
    if not 4 <= length <= most:
        raise ProtocolError("bad packet header")
    data = await read(channel, 1 + length)
    return data[:1], data[HEADER:]


async def shake_hands(channel: Channel, context: ssl.SSLContext, hostname: str | None = None) -> None:
    tls = Tls(context, hostname)
    channel.start_tls(tls)
    while not tls.established:
        await news(channel)


def cipher_of(channel: Channel) -> str:
    cipher = channel.tls and channel.tls.session.cipher()
    return f"{cipher[1]}/{cipher[0]}" if cipher else ""


async def ask(server: Server, request: bytes) -> Chore:
    """Run a query on a server that is the caller's."""
    while server.chore is not None and not server.closed:
        await news(server)
    answer: asyncio.Future[Chore] = asyncio.get_running_loop().create_future()
    if server.farewell:
        chore = Chore(answer.set_result)
        chore.error = server.farewell
        return chore
    server.run(request, lambda chore: None if answer.done() else answer.set_result(chore))
    return await answer
