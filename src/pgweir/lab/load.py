"""Sending requests on schedule. Each is given the time at which it was due, and its latency counts from then."""

from typing import Final

from pgweir.core.policy import FOREVER, microseconds
from pgweir.lab.requests import SHORTEST_PAUSE, Traffic
from pgweir.lab.sandbox import LabError
from pgweir.sim.engine.dice import Dice, Poisson, Thinking
from pgweir.stack import Load

_HOPELESS_US: Final = 5_000_000


async def send_arrivals(traffic: Traffic, load: Load, dice: Dice) -> None:
    bench = traffic.bench
    for step in load.steps:
        poisson, start_us = Poisson(step, dice), microseconds(step.start)
        while (offset_us := poisson.next_us()) < FOREVER:
            await bench.clock.until(start_us + offset_us)
            if bench.clock.now_us - start_us - offset_us > _HOPELESS_US:
                raise LabError(
                    f"this machine cannot generate the load: at {step.rate:,.0f} requests/s, arrivals fell"
                    f" {_HOPELESS_US / 1e6:g} s behind. That says nothing about the stack. Lower the rate, and raise"
                    " query_time to match"
                )
            bench.spawn(traffic.request(dice.fork(), start_us + offset_us))


class Users:
    def __init__(self, traffic: Traffic, load: Load, dice: Dice) -> None:
        self._traffic, self._load, self._dice = traffic, load, dice
        self._clock = traffic.bench.clock
        self._thinking = Thinking(load)
        self._running = 0
        self._allowed = 0

    async def run(self) -> None:
        """Start and stop users as the stages say."""
        for step in self._load.steps:
            time_us = microseconds(step.start)
            while self._allowed != step.users and time_us < microseconds(step.end):
                await self._clock.until(time_us)
                if step.spawn_rate:
                    self._allow(self._allowed + (1 if self._allowed < step.users else -1), time_us)
                    time_us += microseconds(1 / step.spawn_rate)
                else:
                    self._allow(step.users, time_us)

    def _allow(self, users: int, time_us: int) -> None:
        self._allowed = users
        while self._running < users:
            self._running += 1
            self._traffic.bench.spawn(self._user(Dice(self._dice.fork()), time_us))

    async def _user(self, dice: Dice, time_us: int) -> None:
        end_us, served = microseconds(self._load.steps[-1].end), True
        while True:
            time_us += max(self._thinking.pause_us(dice), 0 if served else microseconds(SHORTEST_PAUSE))
            await self._clock.until(min(time_us, end_us))
            if self._running > self._allowed or time_us >= end_us:
                self._running -= 1
                return
            served = await self._traffic.request(dice.fork(), time_us)
            time_us = self._clock.now_us
