"""From a configuration file to a process that serves it, and back to a clean exit."""

import asyncio
import gc
import os
import pwd
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pgweir.proxy.config import Config
from pgweir.proxy.log import Log
from pgweir.proxy.loop import Loop
from pgweir.proxy.service import Proxy
from pgweir.proxy.show import version
from pgweir.proxy.sockets import Listeners


def run(path: Path, *, quiet: bool = False, user: str = "") -> None:
    """Serve until told to stop. Raises `InputError` if it cannot start."""
    config = Config.read(path)
    files = _raise_file_limit()
    _become(user or config.settings.user, config)
    log = Log(quiet)
    log.configure(config)
    with ExitStack() as stack:
        listeners = Listeners(config, log)
        stack.callback(listeners.close)
        stack.enter_context(_pidfile(config))
        proxy = Proxy(config, log, listeners)
        loop = Loop(proxy.relay)
        if config.settings.metrics_port:
            from pgweir.proxy import metrics

            metrics.start(proxy, loop)
        proxy.log_warnings()
        log.info(f"kernel file descriptor limit: {files}; max_client_conn: {config.pooler.max_client_conn.value}")
        compiled = not str(sys.modules[type(proxy.relay).__module__].__file__).endswith(".py")
        log.info(f"process up: {version()}, {'compiled' if compiled else 'uncompiled, and so slower'}")
        gc.freeze()  # What has been loaded so far is never garbage, and collections stall every client.
        asyncio.run(proxy.serve(), loop_factory=lambda: loop)


def _raise_file_limit() -> int:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _become(user: str, config: Config) -> None:
    if not user:
        return
    try:
        account = pwd.getpwnam(user)
        if account.pw_uid != os.getuid():
            os.initgroups(user, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
    except KeyError:
        raise config.error("user", f"{user} does not exist") from None
    except OSError as error:
        raise config.error("user", f"{user} cannot be assumed: {error.strerror}") from None


@contextmanager
def _pidfile(config: Config) -> Iterator[None]:
    if not config.settings.pidfile:
        yield
        return
    path = Path(config.settings.pidfile)
    if _names_a_process(path):
        raise config.error("pidfile", f"{path} belongs to a process that is running")
    try:
        path.write_text(f"{os.getpid()}\n")
    except OSError as error:
        raise config.error("pidfile", f"{path} cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _names_a_process(path: Path) -> bool:
    try:
        pid = int(path.read_text())
        if pid <= 0 or pid == os.getpid():  # In a container, each start has the same one.
            return False
        os.kill(pid, 0)
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True
