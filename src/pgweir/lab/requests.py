"""A service's requests, for real. They mean what they do in the simulator, and one seed gives both the same luck."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from pgweir.lab.bench import Bench
from pgweir.lab.causes import Failure, failure_of
from pgweir.lab.dialer import Dialer, driver_of
from pgweir.lab.pools import pool_for
from pgweir.lab.sessions import Session
from pgweir.lab.timing import Pacer, sleep_argument
from pgweir.sim.engine.dice import Draws, Shape
from pgweir.sim.engine.meter import Meter
from pgweir.stack import NEVER, Service, Stack, Work

SHORTEST_PAUSE: Final = 0.001
"""After a failure. A caller that never paused would keep the event loop to itself."""


class Process:
    """One application process."""

    def __init__(self, service: Service, dialer: Dialer) -> None:
        self.dialer = dialer
        self.pool = pool_for(service.pool.with_(max_size=service.per_process), dialer)
        self.requests = 0
        self.leaked: list[Session] = []
        """Kept, or the garbage collector would mend the leak."""

    async def exit(self) -> None:
        self.dialer.hang_up()
        await self.pool.close()


class Traffic:
    def __init__(self, bench: Bench, stack: Stack, service: Service) -> None:
        self.bench = bench
        self.work = work = service.work
        self.meter = Meter()
        self.serving: list[Process] = []
        self.arrivals = 0
        self.in_flight = 0
        self.index = stack.services.index(service)
        self.driver = driver_of(stack, service)
        self._shape = Shape(work)
        self.pacer = Pacer(bench.calibration, 2 if self.driver.sends_blocks else 0)  # BEGIN and COMMIT.

    async def request(self, seed: int, due_us: int) -> bool:
        """Follow one request to its answer, and say whether it succeeded."""
        bench, work, clock = self.bench, self.work, self.bench.clock
        late_us = max(0, clock.now_us - due_us)
        bench.late_arrivals.add(late_us)
        start_us = clock.now_us - late_us
        tally = bench.books.arrived(self.index, due_us)
        self.arrivals += 1
        self.in_flight += 1
        draws, retries = Draws(self._shape), work.retries.value
        draws.begin(seed)
        while (failure := await self._attempt(draws)) and retries:
            retries -= 1
            tally.retries += 1
            seed, draws = draws.retry_seed(), Draws(self._shape)  # The attempt may still be running, with its own.
            draws.begin(seed)
            await asyncio.sleep(max(SHORTEST_PAUSE, work.retry_delay.value))
        self.in_flight -= 1
        if failure:
            bench.failed += 1
            bench.errors.setdefault(failure.cause, str(failure))
            bench.books.failed(tally, failure.cause, clock.now_us)
        else:
            bench.served += 1
            bench.books.succeeded(self.index, tally, clock.now_us - start_us, clock.now_us)
        return not failure

    async def _attempt(self, draws: Draws) -> Failure | None:
        if not self.serving:
            return Failure("no_replica", "no replica is ready")
        attempt = Attempt(self, self.serving[draws.process(len(self.serving))], draws)
        if self.work.deadline.value == NEVER:
            return await attempt.run()
        task = self.bench.spawn(attempt.run())
        with suppress(TimeoutError):
            async with asyncio.timeout(self.work.deadline.value):
                return await asyncio.shield(task)
        attempt.give_up(task.cancel)
        return Failure("deadline", "the caller's own deadline passes")


class Attempt:
    def __init__(self, traffic: Traffic, process: Process, draws: Draws) -> None:
        self._traffic = traffic
        self._work: Work = traffic.work
        self._process = process
        self._draws = draws
        self._held: list[Session] = []
        self._in_transaction: set[Session] = set()
        self._querying: Session | None = None

    async def run(self) -> Failure | None:
        self._process.requests += 1
        try:
            await self._serve()
        except Exception as error:
            return failure_of(error)
        finally:
            while self._held:
                with suppress(Exception):
                    await self._end_transaction(self._held[-1], "ROLLBACK")
                with suppress(Exception):
                    await self._release()
            self._process.requests -= 1
        return None

    def give_up(self, cancel: Callable[[], object]) -> None:
        reaction = self._work.on_deadline.value
        if reaction == "disconnect" and self._querying:
            self._querying.sever()
        elif reaction != "continue":
            cancel()

    async def _serve(self) -> None:
        work = self._work
        keeps, pins = work.hold.value == "request", work.in_transaction.value
        if work.nested.value:
            outer = await self._acquire()
            await (self._begin(outer) if pins else outer.command("SELECT"))
        session = None
        for left in reversed(range(work.transactions.value)):
            session = session or await self._acquire()
            if self._traffic.driver.sends_blocks:
                await self._begin(session)
            await self._query(session)
            if not pins:
                await self._end_transaction(session)
            if keeps and left:
                continue
            if keeps and work.other_time.value:
                await asyncio.sleep(work.other_time.value)
            if not left and self._draws.leaks:
                self._process.leaked.append(self._held.pop())
                self._traffic.meter.leaked += 1
            else:
                await self._end_transaction(session)
                await self._release()
            session = None
        if self._held:
            await self._end_transaction(self._held[-1])
            await self._release()
        if not keeps and work.other_time.value:
            await asyncio.sleep(work.other_time.value)

    async def _query(self, session: Session) -> None:
        traffic, draws = self._traffic, self._draws
        sleep_ms = traffic.pacer.sleep_ms(draws.transaction_us())
        self._querying = session
        ran, took = await session.query(draws.statement, sleep_argument(sleep_ms))
        self._querying = None
        if sleep_ms:
            traffic.bench.late_wakeups.add(traffic.pacer.overslept_us(sleep_ms, took))
        if ran != draws.statement:
            raise Failure("wrong_statement", "no error: another client's statement of the same name ran")

    async def _begin(self, session: Session) -> None:
        if session not in self._in_transaction:
            self._in_transaction.add(session)
            self._querying = session
            await session.command("BEGIN")

    async def _end_transaction(self, session: Session, how: str = "COMMIT") -> None:
        if session in self._in_transaction:
            self._in_transaction.remove(session)
            await session.command(how)

    async def _acquire(self) -> Session:
        meter = self._traffic.meter
        meter.waiting += 1
        try:
            session: Session = await self._process.pool.acquire()
        finally:
            meter.waiting -= 1
        meter.busy += 1
        self._held.append(session)
        return session

    async def _release(self) -> None:
        self._querying = None
        try:
            await self._process.pool.release(self._held.pop())
        finally:
            self._traffic.meter.busy -= 1
