"""The watch over one pool. A thread of its own judges the ledger, groups what it finds by call site, and logs it."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Self

from msgspec import structs
from opentelemetry.metrics import MeterProvider

from pgweir.analysis.words import duration
from pgweir.client.diagnosis import DEADLOCK, Look
from pgweir.client.engine.ledger import Claim, Ledger, Tally
from pgweir.client.metrics import PoolMetrics
from pgweir.client.reports import Kind, Report
from pgweir.client.sites import Site, sites_of
from pgweir.client.sizing import Stats, measure, scenario
from pgweir.client.subject import Subject
from pgweir.readers.scenario_writer import to_toml
from pgweir.stack import Stack

STACK_DEPTH: Final = 4
_REPEAT_AFTER: Final = 60.0
"""Seconds before a call site's report is logged again, with its new count."""
_DEADLOCK_AFTER: Final = 1.0
"""A thread that passed its connection on, and then asks for another, looks deadlocked too, but only for a moment."""
_EXPLANATIONS_PER_S: Final = 10
"""Further timeouts share the last list of holders: a look for each of a long queue would stall the process."""

_log: Final = logging.getLogger("pgweir")

watches: Final[weakref.WeakSet[Watch]] = weakref.WeakSet()
observers: Final[list[Callable[[Watch], None]]] = []
"""Each is told of every new watch."""


class _Group:
    """One kind of report at one line."""

    def __init__(self, report: Report) -> None:
        self.first = report
        self.out: list[Claim] = []
        """Holds whose return would withdraw them."""
        self.proven = 0
        """Those that stay a fault whatever happens next."""
        self.callers: dict[Site, None] = {}
        self.news = False
        self.quiet_until = -math.inf

    @property
    def report(self) -> Report:
        return structs.replace(self.first, count=len(self.out) + self.proven, callers=tuple(self.callers))


class Watch:
    """What `pgweir.watch` returns, and what our own pools have as `.watch`."""

    def __init__(self, name: str, ledger: Ledger, subject: Subject, meter_provider: MeterProvider | None) -> None:
        self.name = name
        self.ledger = ledger
        self.leak_threshold = math.inf
        self._subject = subject
        self._lock = threading.RLock()
        self._groups: dict[tuple[Kind, Site], _Group] = {}
        self._collected: deque[Claim] = deque()
        self._explained: deque[float] = deque(maxlen=_EXPLANATIONS_PER_S)
        self._holders = ""
        self._leaks_before = 0
        self._judging = False
        self._patrolling = False
        self._metrics = PoolMetrics(name, ledger, subject, meter_provider)
        ledger.on_next_use = self._rouse
        ledger.on_collected.append(self._collected.append)
        watches.add(self)
        for observer in observers:
            observer(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def track(self, leak_threshold: float, stack_depth: int = STACK_DEPTH) -> None:
        """Report holds of more than `leak_threshold` seconds from now on."""
        require_positive(leak_threshold=leak_threshold, stack_depth=stack_depth)
        self.leak_threshold = leak_threshold
        self.ledger.depth = stack_depth
        self.ledger.on_next_use = self._rouse
        self._metrics.open()
        self._judging = True
        if self.ledger.holds:
            self._rouse()

    def reports(self) -> list[Report]:
        """Look at the pool now, and return every report that stands."""
        self._check()
        with self._lock:
            return [group.report for group in self._groups.values()]

    def stats(self) -> Stats:
        self._check()
        return measure(self.name, self.ledger, self._subject, self.look().holds, self._leaks() - self._leaks_before)

    def reset_stats(self) -> None:
        """Measure afresh, as after a warm-up."""
        self._leaks_before = self._leaks()
        self.ledger.tally = Tally()

    def scenario(self, *, replicas: int = 1, processes: int = 1) -> Stack:
        """This pool under the load that was measured, in each of `processes` times `replicas` processes."""
        return scenario(self.stats(), self._subject.settings(), replicas, processes)

    def save(self, path: str | os.PathLike[str], *, replicas: int = 1, processes: int = 1) -> None:
        """Write that scenario for `pgweir simulate` and `pgweir plan`."""
        Path(path).write_text(to_toml(self.scenario(replicas=replicas, processes=processes)), encoding="utf-8")

    def close(self) -> None:
        """Log what is outstanding, stop, and leave the pool as it was found. Reports and stats can still be read."""
        self._check(last=True)
        self._judging = False
        self.ledger.on_next_use = None
        self._metrics.close()
        self._subject.undo()

    # For the pools and the pytest plugin.

    def look(self) -> Look:
        return Look(self.name, self.ledger, self._subject)

    def explain(self, failed: Claim | None) -> str:
        """Who holds the connections that an acquire could not get."""
        with _guarded():
            if len(self._explained) < _EXPLANATIONS_PER_S or time.monotonic() - self._explained[0] >= 1:
                self._look_at_holders(failed)
            deadlocked = failed and failed.verdict == Kind.DEADLOCK
            return self._holders + (f"\nThis is a deadlock. {DEADLOCK}" if deadlocked else "")
        return ""

    def _look_at_holders(self, failed: Claim | None) -> None:
        look = self.look()
        lines = [f'Holders of pool "{self.name}":', *look.holders()] if look.holds else []
        self._holders = "\n  ".join(lines)
        self._explained.append(time.monotonic())
        with self._lock:
            self._judge_waits(look, failed)
        self._log_news()

    # Judging.

    def _check(self, last: bool = False) -> None:
        if not self._judging:
            return
        with _guarded():
            with self._lock:
                look = self.look()
                while self._collected:
                    self._file(look, self._collected.popleft(), Kind.LEAK)
                self._judge_waits(look, None)
                for hold in look.holds:
                    self._judge_hold(look, hold)
                withdrawn = self._withdraw()
            for report, seconds in withdrawn:
                text = '%s in pool "%s" withdrawn: what was taken at %s came back after %s'
                _log.info(text, report.kind, self.name, report.site, duration(seconds), extra={"report": report})
            self._log_news(last)

    def _judge_hold(self, look: Look, hold: Claim) -> None:
        overdue = look.age(hold) >= self.leak_threshold
        if look.is_lost(hold) or (overdue and look.is_ownerless(hold)):
            self._file(look, hold, Kind.LEAK)
        elif overdue and not (hold.verdict and look.wait_of(hold)):
            self._file(look, hold, Kind.NESTED if look.is_full and look.wait_of(hold) else Kind.LONG_HOLD)

    def _judge_waits(self, look: Look, failed: Claim | None) -> None:
        """A wait that has failed needs no more time to prove that it was stuck."""
        waits = [wait for hold in look.deadlock if (wait := look.wait_of(hold))]
        if waits and (failed or min(map(look.waited, waits)) >= min(_DEADLOCK_AFTER, self.leak_threshold)):
            for hold in look.deadlock:
                self._file(look, hold, Kind.DEADLOCK)
            for wait in (*waits, *([failed] if failed else [])):
                wait.verdict = Kind.DEADLOCK  # The first to time out ends the deadlock, but the rest were in it.
        elif failed and look.is_full:
            for hold in look.holds:
                if look.wait_of(hold) is failed and hold.verdict != Kind.DEADLOCK:
                    self._file(look, hold, Kind.NESTED)

    def _file(self, look: Look, hold: Claim, kind: Kind) -> None:
        if hold.verdict == kind or not self._judging:
            return
        stack = sites_of(hold.trail)
        group = self._groups.get((kind, stack[0])) or _Group(look.report(hold, kind))
        if hold.returned_us and not hold.collected:
            return
        self._groups[kind, stack[0]] = group
        hold.verdict = kind
        if hold.collected or kind in (Kind.NESTED, Kind.DEADLOCK):
            group.proven += 1
        else:
            group.out.append(hold)
        group.callers.update(dict.fromkeys(stack[1:2]))
        group.news = True

    def _withdraw(self) -> list[tuple[Report, float]]:
        """Drop the holds that came back, or that now have another verdict, and the groups that this empties."""
        withdrawn = []
        for (kind, site), group in list(self._groups.items()):
            same = [hold for hold in group.out if hold.verdict == kind]
            group.out = [hold for hold in same if hold.collected or not hold.returned_us]
            if not (group.out or group.proven):
                del self._groups[kind, site]
                if same:
                    withdrawn.append((group.first, max(hold.returned_us - hold.taken_us for hold in same) / 1e6))
        return withdrawn

    def _log_news(self, last: bool = False) -> None:
        """Outside the lock: a log handler may itself use the pool."""
        due, now = [], time.monotonic()
        with self._lock:
            for group in self._groups.values():
                if group.news and (last or now >= group.quiet_until):
                    group.news, group.quiet_until = False, now + _REPEAT_AFTER
                    due.append(group.report)
        for report in due:
            _log.warning("%s", report, extra={"report": report})

    def _leaks(self) -> int:
        with self._lock:
            return sum(group.report.count for (kind, _), group in self._groups.items() if kind is Kind.LEAK)

    # The patrol.

    def _rouse(self) -> None:
        """Nothing runs before the first acquire, so a server that forks after its imports has no thread to lose."""
        with _guarded():
            self._metrics.start_if_provided()
            with self._lock:
                if self._judging and not self._patrolling:
                    name = f"pgweir watch {self.name}"
                    threading.Thread(target=_patrol, args=(weakref.ref(self),), name=name, daemon=True).start()
                    self._patrolling = True

    def _patrols_on(self) -> bool:
        with self._lock:
            self._patrolling = self._judging
            return self._patrolling

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._groups = {}
        self._leaks_before = 0
        self._patrolling = False
        self._collected.clear()
        self.ledger.clear()
        self.ledger.tally = Tally()
        self.ledger.on_next_use = self._rouse


def _patrol(ref: weakref.ref[Watch]) -> None:
    while (watch := ref()) and watch._patrols_on():
        watch._check()
        pause = min(max(watch.leak_threshold / 4, 0.01), 0.25)
        del watch
        time.sleep(pause)


@contextmanager
def _guarded() -> Iterator[None]:
    """Watching must never be what breaks an application."""
    try:
        yield
    except Exception:
        with suppress(Exception):
            _log.debug("pgweir could not examine a pool", exc_info=True)


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not value > 0):
            raise ValueError(f"{name} must be a number above zero, not {value!r}")


@atexit.register
def _at_exit() -> None:
    for watch in list(watches):
        watch._check(last=True)


def _after_fork() -> None:
    for watch in list(watches):
        watch._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
