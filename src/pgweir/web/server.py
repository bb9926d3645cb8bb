"""Serving the explorer."""

import errno
import socket
from collections.abc import Callable, Sequence
from typing import Final

import uvicorn

from pgweir.stack import InputError, Stack
from pgweir.web.app import application

USUAL_PORT: Final = 7432
"""Browsers keep the solved exercises per port, so it is the same one whenever that is free."""


def serve(stacks: Sequence[Stack], host: str, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` is given the page's address."""
    with _listen(host, port) as listener:
        app = application(stacks, host)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=1)
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise InputError(f"cannot listen on {host}: {error.strerror}") from None
