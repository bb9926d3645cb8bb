"""The whole job: start the servers, predict, measure, and judge."""

import asyncio
from pathlib import Path
from typing import Final, Literal

import uvloop
from msgspec import Struct

from pgweir.lab.adapt import as_found, libraries, require_modest
from pgweir.lab.compare import MEASURES, TIMER_GRAIN_MS, Comparison, compare
from pgweir.lab.programs import MissingProgram, Program, find_pgbouncer, find_postgres
from pgweir.lab.rig import Rig
from pgweir.lab.run import Measurement, Progress, Run
from pgweir.lab.sandbox import LabError
from pgweir.lab.timing import MOST_MADE_UP, Lag, calibrate
from pgweir.sim import Result, simulate
from pgweir.sim.inputs import require_runnable, route_of
from pgweir.stack import Basis, Origin, Stack, Value, Work

_NUDGES: Final = (1, 0.99, 0.995, 1.005, 1.01)
"""The lab holds a query's time to about 1%. Near saturation, that alone moves a queue far."""
_BUSY_LOGIN: Final = 2
"""A login is timed on the idle machine. It is all CPU, so it takes longer while a pool grows under load."""
_OLDEST_PGBOUNCER: Final = (1, 18)


class Trial(Struct, frozen=True, kw_only=True):
    stack: Stack
    """As it was run."""
    predicted: Result
    measured: Result
    whole: Comparison
    stages: list[Comparison]
    programs: list[str]
    notes: list[str]
    late_arrivals: Lag
    late_wakeups: Lag
    disturbances: list[str]
    """Ways in which this machine, and not the stack, shaped what was measured."""

    @property
    def validates(self) -> bool:
        """`pgweir proxy` decides with the simulator's own core, so their agreement proves nothing."""
        return all(pooler.kind.value == "pgbouncer" for pooler in self.stack.poolers)

    @property
    def verdict(self) -> Literal["agree", "unvalidated", "disagree", "inconclusive"]:
        if all(comparison.agrees for comparison in (self.whole, *self.stages)):
            return "agree" if self.validates else "unvalidated"
        return "inconclusive" if self.disturbances else "disagree"


def run_lab(
    stack: Stack,
    *,
    seed: int = 1,
    duration: float | None = None,
    postgres_bin: Path | None = None,
    pgbouncer_bin: Path | None = None,
    progress: Progress | None = None,
) -> Trial:
    require_runnable(stack)
    for service in stack.services:
        if service.load.steps or stack.target_of(service):
            route_of(stack, service)
    if duration:
        stack = stack.scaled(time=duration / max(step.end for each in stack.services for step in each.load.steps))
    require_modest(stack)
    postgres = find_postgres(postgres_bin)
    pgbouncer, missing = _pgbouncer_for(stack, pgbouncer_bin)
    stack, notes = as_found(stack, postgres, pgbouncer)

    with Rig(stack, postgres, pgbouncer) as rig:
        calibration = asyncio.run(calibrate(rig.probe_dsn), loop_factory=uvloop.new_event_loop)
        stack = _with_login(stack, calibration.login)
        predictions = [simulate(_slowed(stack, factor), seed=seed) for factor in _NUDGES]
        predictions.append(simulate(_with_login(stack, _BUSY_LOGIN * calibration.login), seed=seed))
        rig.hold_other_connections()
        found = asyncio.run(Run(stack, rig, calibration, seed, progress).play(), loop_factory=uvloop.new_event_loop)

    measured = found.result
    return Trial(
        stack=stack,
        predicted=predictions[0],
        measured=measured,
        whole=compare([each.summary for each in predictions], measured.summary, 0, measured.duration_s),
        stages=[
            compare([each.stages[index].summary for each in predictions], stage.summary, stage.start_s, stage.end_s)
            for index, stage in enumerate(measured.stages)
        ],
        programs=[str(program) for program in (postgres, pgbouncer) if program] + libraries(stack),
        notes=missing + notes,
        late_arrivals=found.late_arrivals,
        late_wakeups=found.late_wakeups,
        disturbances=_disturbances(stack, found),
    )


def _pgbouncer_for(stack: Stack, place: Path | None) -> tuple[Program | None, list[str]]:
    if not any(pooler.kind.value == "pgbouncer" for pooler in stack.poolers):
        return None, []
    try:
        program = find_pgbouncer(place)
    except MissingProgram as missing:
        return None, [str(missing)]
    if program.version < _OLDEST_PGBOUNCER:
        raise LabError("is {}, and the model begins with {}.{}".format(program, *_OLDEST_PGBOUNCER), str(program.path))
    return program, []


def _with_login(stack: Stack, seconds: float) -> Stack:
    login = Value(seconds, Origin(Basis.LIVE))
    return stack.replacing(*(server.with_(connect_time=login) for server in stack.servers))


def _slowed(stack: Stack, factor: float) -> Stack:
    def slowed(work: Work) -> Work:
        times = {name: work.given[name].value * factor for name in ("query_time", "query_p99") if name in work.given}
        return work.with_(**times)

    return stack.replacing(*(service.with_(work=slowed(service.work)) for service in stack.services))


def _disturbances(stack: Stack, found: Measurement) -> list[str]:
    """A lag counts once it could use up half of a tolerance, or more of the servers' capacity than `_NUDGES` allow."""
    summary = found.result.summary
    query_ms = 1000 * min(service.work.query_time.value for service in stack.services if service.load.steps)
    mean_ms = max(TIMER_GRAIN_MS / 2, MEASURES["p50_ms"].share / 2 * (summary.p50_ms or query_ms))
    p99_ms = max(2 * TIMER_GRAIN_MS, MEASURES["p99_ms"].share / 2 * (summary.p99_ms or query_ms))
    capacity_ms = max(TIMER_GRAIN_MS / 10, (max(_NUDGES) - 1) * query_ms)
    return [
        f"{what} {lag.mean_ms:,g} ms late on average, and {lag.p99_ms:,g} ms at p99"
        for what, lag, most_mean_ms in (
            ("the load generator sent requests", found.late_arrivals, min(mean_ms, capacity_ms + TIMER_GRAIN_MS / 2)),
            ("the machine ran PostgreSQL's backends", found.late_wakeups, capacity_ms + MOST_MADE_UP * query_ms),
        )
        if lag.mean_ms > most_mean_ms or lag.p99_ms > p99_ms
    ]
