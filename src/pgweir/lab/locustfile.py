"""A service's load as a locustfile, to be run against the user's own service."""

import math
from typing import Final

from pgweir.stack import NEVER, InputError, Service, Stack, nearest

_FILE: Final = '''\
"""A load for Locust, written by `pgweir export locust`. Put your own requests in `Caller.request`, then run:

    locust --locustfile THIS_FILE --host http://localhost:8000 --headless
"""

{imports}from locust import FastHttpUser, LoadTestShape, task

SERVICE = {service!r}

# Each stage: when it ends (s), its users at the start and at the end, and users started or stopped per second.
STAGES = [
{stages}]


class Caller(FastHttpUser):
{timeout}{pacing}

    @task
    def request(self):
        self.client.get({path!r})


class Stages(LoadTestShape):
    def tick(self):
        now, start = self.get_run_time(), 0
        for end, first, last, spawn_rate in STAGES:
            if now < end:
                return round(first + (last - first) * (now - start) / (end - start)), spawn_rate
            start = end
        return None
'''

_THINKING: Final = """\
    def on_start(self):
        self.wait()  # As in the scenario, a user thinks before the first request too.

    def wait_time(self):
        return {draw}"""

_POISSON: Final = """\
    # The scenario has an open load, and Locust has users. So each user keeps to a Poisson schedule of its own, at this
    # many requests a second. One that waits for a slow answer sends late, and Locust does not count that delay.
    rate = {pace:g}

    def on_start(self):
        self.due = time.monotonic()
        self.wait()

    def wait_time(self):
        self.due += random.expovariate(self.rate)
        return max(0, self.due - time.monotonic())"""

_FEWEST_USERS: Final = 20
"""An open load is spread over at least this many, so that rounding to whole users changes its rate little."""


def locustfile(stack: Stack, service_name: str = "", path: str = "/") -> str:
    service = _loaded_service(stack, service_name)
    load, deadline = service.load, service.work.deadline.value
    if load.closed:
        users = [(step.users, step.users) for step in load.steps]
        pacing = _THINKING.format(draw=_think_time(load.think_time.value))
    else:
        lowest = min((step.rate for step in load.steps if step.rate), default=_FEWEST_USERS)
        # Slow enough that a user is seldom still waiting when its next request is due.
        pace = min(lowest / _FEWEST_USERS, 1 / max(1, math.ceil(10 * service.work.request_time)))
        users = [(round(step.first_rate / pace), round(step.rate / pace)) for step in load.steps]
        pacing = _POISSON.format(pace=pace)
    all_at_once = max(1, *map(max, users))
    stages = (
        f"    ({step.end:g}, {first}, {last}, {step.spawn_rate or all_at_once:g}),\n"
        for step, (first, last) in zip(load.steps, users, strict=True)
    )
    imports = "".join(f"import {module}\n" for module in ("random", "time") if f"{module}." in pacing)
    return _FILE.format(
        imports=imports and imports + "\n",
        service=service.name,
        stages="".join(stages),
        pacing=pacing,
        path=path,
        timeout="" if deadline == NEVER else f"    network_timeout = {deadline:g}\n\n",
    )


def _think_time(think: float | tuple[float, float]) -> str:
    if isinstance(think, tuple):
        return "random.uniform({:g}, {:g})".format(*think)
    return f"random.expovariate(1 / {think:g})" if think else "0"


def _loaded_service(stack: Stack, name: str) -> Service:
    loaded = {service.name: service for service in stack.services if service.load.steps}
    if not loaded:
        raise InputError("no service has a load: give one a [service.load] with rate or users")
    if name and name not in loaded:
        raise InputError(f"no service called {name} has a load{nearest(name, loaded)}")
    if not name and len(loaded) > 1:
        raise InputError(f"several services have a load: choose one of {', '.join(loaded)} with --service")
    return loaded[name or next(iter(loaded))]
