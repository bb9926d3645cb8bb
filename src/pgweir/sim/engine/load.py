"""How requests arrive: open, at a rate; or closed, from users who wait for their answer."""

from typing import final

from mypy_extensions import i64

from pgweir.core.policy import microseconds
from pgweir.sim.engine.clock import Event
from pgweir.sim.engine.dice import Dice, Poisson, Thinking
from pgweir.sim.engine.request import Asker, Traffic
from pgweir.sim.engine.world import ROUND_TRIP_US
from pgweir.stack import Load, Step


class Source(Event):
    def __init__(self, traffic: Traffic, dice: Dice) -> None:
        super().__init__()
        self.traffic = traffic
        self.dice = dice

    def begin(self, step: Step) -> None:
        raise NotImplementedError

    def end(self) -> None:
        """The last stage is over."""


@final
class Arrivals(Source):
    def __init__(self, traffic: Traffic, dice: Dice) -> None:
        super().__init__(traffic, dice)
        self._poisson: Poisson | None = None
        self._start_us: i64 = 0

    def begin(self, step: Step) -> None:
        self._poisson = Poisson(step, self.dice)
        self._start_us = self.traffic.world.now_us
        self._plan()

    def fire(self) -> None:
        seed = self.dice.fork()
        self._plan()
        self.traffic.arrive(seed, None)

    def _plan(self) -> None:
        assert self._poisson is not None
        self.traffic.world.work.push(self, self._start_us + self._poisson.next_us())


@final
class Users(Source):
    """As an event, it starts or stops the next user."""

    def __init__(self, traffic: Traffic, dice: Dice, load: Load) -> None:
        super().__init__(traffic, dice)
        self.thinking = Thinking(load)
        self.running: i64 = 0
        self.allowed: i64 = 0
        self._target: i64 = 0
        self._spawn_us: i64 = 0

    def begin(self, step: Step) -> None:
        self._target = step.users
        self._spawn_us = microseconds(1 / step.spawn_rate) if step.spawn_rate else 0
        self.fire()

    def end(self) -> None:
        self._target = self.allowed = 0

    def fire(self) -> None:
        world = self.traffic.world
        if self._spawn_us == 0:
            self.allowed = self._target
        elif self.allowed != self._target:
            self.allowed += 1 if self.allowed < self._target else -1
            world.timers.push(self, world.now_us + self._spawn_us)
        while self.running < self.allowed:
            self.running += 1
            User(self).answered(False)


@final
class User(Asker):
    """As an event, it has finished thinking."""

    def __init__(self, users: Users) -> None:
        super().__init__()
        self._users = users
        self._dice = Dice(users.dice.fork())

    def answered(self, failed: bool) -> None:
        world = self._users.traffic.world
        # Even a refusal takes a moment, or users who never think would stop the clock.
        pause_us = max(self._users.thinking.pause_us(self._dice), ROUND_TRIP_US if failed else 0)
        world.work.push(self, world.now_us + pause_us)

    def fire(self) -> None:
        users = self._users
        if users.running > users.allowed:
            users.running -= 1
        else:
            users.traffic.arrive(self._dice.fork(), self)
