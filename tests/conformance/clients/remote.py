"""A pool in another program, as one of the lab's pools.

Each line to it is `ticket, verb, arguments...`, and each answer `ticket, ok or error, text`, with tabs between. A
connection is known by the ticket that acquired it.
"""

import asyncio
import itertools
import subprocess

from pgweir.lab.causes import Failure
from pgweir.lab.sessions import sleep_query

TIMEOUTS = ("Connection is not available", "context deadline exceeded")


class RemotePool:
    def __init__(self, command, pool, dialer):
        self._command, self._pool, self._dialer = command, pool, dialer
        self._tickets = map(str, itertools.count())
        self._answers = {}

    async def open(self):
        daemon, given = await self._dialer.daemon(), self._pool.given
        settings = [f"{name}={given[name].value}" for name in ("max_size", "min_size") if name in given]
        if "acquire_timeout" in given:
            settings.append(f"acquire_timeout={1000 * self._pool.acquire_timeout.value:.0f}")
        command = [*self._command, daemon.host, str(daemon.port), "app", "app", *settings]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        # This blocks the loop on purpose: the load must not begin while a JVM is starting.
        self._child.stdin.write(b"start\topen\n")
        assert self._child.stdout.readline() == b"start\tok\t\n"
        asyncio.get_running_loop().add_reader(self._child.stdout, self._read)

    async def acquire(self):
        session = RemoteSession(self, next(self._tickets))
        await self.ask(session.ticket, "acquire")
        return session

    async def release(self, session):
        await self.ask(session.ticket, "release")

    async def close(self):
        asyncio.get_running_loop().remove_reader(self._child.stdout)
        self._child.kill()
        self._child.communicate()

    async def ask(self, ticket, *words):
        self._answers[ticket] = answer = asyncio.get_running_loop().create_future()
        self._child.stdin.write("\t".join([ticket, *words]).encode() + b"\n")
        status, text = await answer
        if status == "ok":
            return text
        raise Failure("acquire_timeout", text) if any(each in text for each in TIMEOUTS) else RuntimeError(text)

    def _read(self):
        ticket, *answer = self._child.stdout.readline().decode().removesuffix("\n").split("\t", 2)
        self._answers.pop(ticket).set_result(answer)


class RemoteSession:
    def __init__(self, pool, ticket):
        self._pool, self.ticket = pool, ticket

    async def query(self, statement, seconds):
        ran, took = (await self._pool.ask(self.ticket, "query", sleep_query(statement), f"{seconds:f}")).split("\t")
        return int(ran), float(took)
