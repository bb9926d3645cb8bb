"""Bounds on the work of a request: short jobs run in the server against a timer, and long ones in a process each.

Compiled code keeps the GIL, so a thread would hold up the cascade, and could not be stopped once its answer is stale.
"""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from typing import Final

from pgweir.stack import InputError

MAX_SECONDS: Final = 60
_AT_ONCE: Final = 3
"""A simulation, that of the pinned configuration, and a plan."""

_CONTEXT: Final = multiprocessing.get_context("forkserver")


@contextmanager
def briefly(seconds: float = 4) -> Iterator[None]:
    """Refuse work that holds up the server for too long. The block must not await."""

    def refuse(*_: object) -> None:
        raise _too_long(seconds)

    signal.signal(signal.SIGPROF, refuse)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _too_long(seconds: float) -> InputError:
    return InputError(f"this takes more than the explorer's limit of {seconds} s; the command line has none")


class Workers:
    def __init__(self, preload: str) -> None:
        """Every job is forked from a process that has already imported `preload`, so it starts in milliseconds."""
        _CONTEXT.set_forkserver_preload(["__main__", preload])
        forkserver.ensure_running()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def run[*A](self, job: Callable[[*A], bytes], *arguments: *A) -> bytes:
        """What the job returns, or the `InputError` that it raises. Cancelling this ends its process."""
        try:
            async with asyncio.timeout(MAX_SECONDS), self._turns:
                answer = await _in_process(job, arguments)
        except TimeoutError:
            raise _too_long(MAX_SECONDS) from None
        if isinstance(answer, InputError):
            raise answer
        return answer


async def _in_process(job: Callable[..., bytes], arguments: tuple[object, ...]) -> bytes | InputError:
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_work, args=(sender, job, arguments), daemon=True)
    with sender:
        process.start()
    try:
        return await asyncio.to_thread(_receive, receiver)
    finally:
        process.kill()  # That also ends the thread's wait.


def _receive(receiver: Connection) -> bytes | InputError:
    with receiver:
        answer: bytes | InputError = receiver.recv()
        return answer


def _work(sender: Connection, job: Callable[..., bytes], arguments: tuple[object, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the server ends its jobs.
    os.nice(5)
    try:
        sender.send(job(*arguments))
    except InputError as error:
        sender.send(error)
