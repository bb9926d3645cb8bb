"""Keeps other web sites out. The answers describe the user's files, and any page in their browser can send requests."""

from ipaddress import ip_address
from typing import Final
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS: Final = {
    "cache-control": "no-cache",
    "content-security-policy": "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, host: str) -> None:
        """`host` is the name or address that the server listens on."""
        self.app = app
        self.host = host.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        host = headers.get("host", "")
        app = self.app
        if not self._is_ours(host):
            app = PlainTextResponse("The Host header does not name this server.", 403)
        elif headers.get("origin", f"http://{host}") != f"http://{host}":
            app = PlainTextResponse("Requests from other sites are refused.", 403)
        await app(scope, receive, send_with_headers)

    def _is_ours(self, host: str) -> bool:
        """Any other name may be a stranger's, pointed at this machine to pass as the same origin."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", self.host) or ip_address(name).is_loopback or self.host in ("0.0.0.0", "::")
        except ValueError:
            return False
