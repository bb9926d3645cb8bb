"""The log, in PgBouncer's format, so that what reads one reads the other."""

import os
import sys
import syslog
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final, TextIO

if TYPE_CHECKING:
    from pgweir.proxy.config import Config

_PRIORITIES: Final = {"LOG": syslog.LOG_INFO, "WARNING": syslog.LOG_WARNING, "ERROR": syslog.LOG_ERR}


class Log:
    """There are two lines for each connection, and `logging` would take longer over them than the login does."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._file: TextIO | None = None
        self._syslog = False

    def configure(self, config: Config) -> None:
        """Opens the file anew, which is how logs are rotated. If that fails, nothing has changed."""
        settings = config.settings
        try:
            file = Path(settings.logfile).open("a", 1, "utf-8") if settings.logfile else None  # noqa: SIM115
        except OSError as error:
            raise config.error("logfile", f"{settings.logfile} cannot be written: {error.strerror}") from None
        if self._file:
            self._file.close()
        self._file, self._syslog = file, bool(settings.syslog)
        if self._syslog:
            facility = getattr(syslog, f"LOG_{settings.syslog_facility.upper()}", syslog.LOG_DAEMON)
            syslog.openlog(settings.syslog_ident, syslog.LOG_PID, facility)

    def info(self, text: str) -> None:
        self._write("LOG", text)

    def warning(self, text: str) -> None:
        self._write("WARNING", text)

    def error(self, text: str) -> None:
        self._write("ERROR", text)

    def _write(self, level: str, text: str) -> None:
        if not text.isprintable():  # Clients choose names, and must not be able to forge lines.
            text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
        now = time.time()
        stamp = time.strftime(f"%Y-%m-%d %H:%M:%S.{int(now % 1 * 1000):03} %Z", time.localtime(now))
        line = f"{stamp} [{os.getpid()}] {level} {text}\n"
        with suppress(OSError):  # A full disk or a closed pipe must not stop the service.
            if self._file:
                self._file.write(line)
            if not self._quiet:
                sys.stderr.write(line)
        if self._syslog:
            syslog.syslog(_PRIORITIES[level], text)
