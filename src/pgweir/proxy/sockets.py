"""Listening, and the options of every socket."""

import asyncio
import errno
import shutil
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from pgweir.proxy.config import Config, Settings, listed
from pgweir.proxy.log import Log

_ACCEPTS_AT_ONCE: Final = 32
_REST_S: Final = 1


def unix_path(folder: str, port: int) -> str:
    """A folder that starts with @ is in the abstract namespace."""
    path = f"{folder}/.s.PGSQL.{port}"
    return "\0" + path[1:] if path.startswith("@") else path


def place(address: Any) -> str:
    if not isinstance(address, tuple):
        return "unix"
    return f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"


def peer_of(sock: socket.socket) -> tuple[int, int | None]:
    """The process and the user at the other end of a Unix socket, where the system tells."""
    if sys.platform != "linux" or sock.family != socket.AF_UNIX:
        return 0, None
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def tune(sock: socket.socket, settings: Settings, tcp: bool) -> None:
    sock.setblocking(False)
    if not tcp:
        return
    options = [
        (socket.IPPROTO_TCP, "TCP_NODELAY", 1),
        (socket.SOL_SOCKET, "SO_KEEPALIVE", settings.tcp_keepalive),
        (socket.IPPROTO_TCP, "TCP_KEEPCNT", settings.tcp_keepcnt),
        (socket.IPPROTO_TCP, "TCP_KEEPIDLE", settings.tcp_keepidle),
        (socket.IPPROTO_TCP, "TCP_KEEPINTVL", settings.tcp_keepintvl),
        (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT", settings.tcp_user_timeout),
        (socket.SOL_SOCKET, "SO_SNDBUF", settings.tcp_socket_buffer),
        (socket.SOL_SOCKET, "SO_RCVBUF", settings.tcp_socket_buffer),
    ]
    for level, name, value in options:
        if value > 0 and hasattr(socket, name):
            sock.setsockopt(level, getattr(socket, name), value)


class Listeners:
    def __init__(self, config: Config, log: Log) -> None:
        self._log = log
        self._sockets: list[socket.socket] = []
        self._path: Path | None = None
        settings = config.settings
        failure = None
        for host in listed(settings.listen_addr):
            try:
                self._listen_on(host, settings)
            except OSError as error:
                failure = config.error("listen_addr", f"{host}:{settings.listen_port}: {error.strerror}")
                if error.errno == errno.EADDRINUSE:
                    raise failure from None
                log.warning(f"cannot listen on {host}: {error.strerror}")
        if failure and not self._sockets:
            raise failure
        if settings.unix_socket_dir:
            try:
                self._listen_in(unix_path(settings.unix_socket_dir, settings.listen_port), settings)
            except (OSError, LookupError) as error:
                raise config.error("unix_socket_dir", f"{settings.unix_socket_dir} cannot be used: {error}") from None
        if not self._sockets:
            raise config.error("listen_addr", "and unix_socket_dir are both empty: nowhere to listen on")

    def start(self, accepted: Callable[[socket.socket, Any], None]) -> None:
        for sock in self._sockets:
            self._log.info(
                f"listening on {place(name) if type(name := sock.getsockname()) is tuple else f'unix:{name}'}"
            )
            sock.setblocking(False)
            self._watch(sock, accepted)

    def close(self, tcp_only: bool = False) -> None:
        for sock in self._sockets:
            if sock.fileno() >= 0 and not (tcp_only and sock.family == socket.AF_UNIX):
                with suppress(RuntimeError):  # The loop has ended.
                    asyncio.get_running_loop().remove_reader(sock)
                sock.close()
        if self._path and not tcp_only:
            with suppress(OSError):
                self._path.unlink()

    def _listen_on(self, host: str, settings: Settings) -> None:
        name = None if host == "*" else host
        found = socket.getaddrinfo(name, settings.listen_port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, address in dict.fromkeys((family, address) for family, *_, address in found):
            if address not in (sock.getsockname() for sock in self._sockets):
                backlog, shared = settings.listen_backlog, bool(settings.so_reuseport)
                self._sockets.append(socket.create_server(address, family=family, backlog=backlog, reuse_port=shared))

    def _listen_in(self, path: str, settings: Settings) -> None:
        on_disk = not path.startswith("\0")
        if on_disk and Path(path).is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == errno.ECONNREFUSED:  # Left behind by a crash.
                    Path(path).unlink()
        self._sockets.append(socket.create_server(path, family=socket.AF_UNIX, backlog=settings.listen_backlog))
        if on_disk:
            self._path = Path(path)
            self._path.chmod(settings.unix_socket_mode & 0o777)
            if settings.unix_socket_group:
                shutil.chown(path, group=settings.unix_socket_group)

    def _watch(self, sock: socket.socket, accepted: Callable[[socket.socket, Any], None]) -> None:
        if sock.fileno() >= 0:
            asyncio.get_running_loop().add_reader(sock, self._accept, sock, accepted)

    def _accept(self, sock: socket.socket, accepted: Callable[[socket.socket, Any], None]) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                connection, address = sock.accept()
            except BlockingIOError, ConnectionAbortedError:
                return
            except OSError as error:  # Out of descriptors: the listener would stay ready, and the loop spin.
                self._log.error(f"accept() failed: {error.strerror}")
                loop = asyncio.get_running_loop()
                loop.remove_reader(sock)
                loop.call_later(_REST_S, self._watch, sock, accepted)
                return
            accepted(connection, address)
