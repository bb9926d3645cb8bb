"""A session with some running servers."""

import time
from collections.abc import Callable, Sequence
from typing import Final, Self

from pgweir.doctor.diagnosis import diagnosis
from pgweir.doctor.probes import ConsoleProbe, Probe, ServerProbe
from pgweir.doctor.records import Diagnosis
from pgweir.stack import InputError, Stack

DURATION: Final = 5.0
TIMEOUT: Final = 5.0


class Doctor:
    """While it is entered, it samples each address. A diagnosis covers the last `duration` seconds.

    An address is a libpq connection string. `files` are the stacks that the repository describes, `cores` are the
    server's, and `queries` lets query text into the findings.
    """

    def __init__(
        self,
        postgres: str | None = None,
        pgbouncers: Sequence[str] = (),
        *,
        duration: float = DURATION,
        timeout: float = TIMEOUT,
        files: Sequence[Stack] = (),
        cores: int | None = None,
        queries: bool = False,
    ) -> None:
        self._probes: list[Probe] = [ConsoleProbe(dsn, duration, timeout) for dsn in dict.fromkeys(pgbouncers)]
        if postgres is not None:
            self._probes.append(ServerProbe(postgres, duration, timeout, queries=queries))
        if not self._probes:
            raise InputError("there is nothing to look at: give --postgres, --pgbouncer or both")
        self._duration, self._files, self._cores = duration, files, cores

    def __enter__(self) -> Self:
        for probe in self._probes:
            probe.start()
        for probe in self._probes:
            probe.tried.wait()
        return self

    def __exit__(self, interrupted: type[BaseException] | None, *_: object) -> None:
        for probe in self._probes:
            probe.stop()
        if not interrupted:  # Ctrl-C does not wait for a server that has hung.
            for probe in self._probes:
                probe.join()

    def diagnosis(self) -> Diagnosis:
        return diagnosis([probe.trace() for probe in self._probes], self._files, self._cores)

    def examine(self, progress: Callable[[float], None] | None = None) -> Diagnosis:
        """Connect, sample for `duration` unless nothing answers, and hang up."""
        with self:
            start, answered = time.monotonic(), any(probe.answered for probe in self._probes)
            while answered and (passed := time.monotonic() - start) < self._duration:
                if progress:
                    progress(passed / self._duration)
                time.sleep(min(0.1, self._duration - passed))
        return self.diagnosis()
