"""A finished run as a `Result`."""

from collections import Counter
from collections.abc import Sequence

from pgweir.analysis.claims import instance_limit
from pgweir.analysis.clients import Client, Copies
from pgweir.analysis.pools import Fleet, pools_of
from pgweir.sim.bottleneck import Reading, bottleneck
from pgweir.sim.inputs import assumptions
from pgweir.sim.recording import Gauge, Recording
from pgweir.sim.result import Layer, Period, Result
from pgweir.sim.summary import goal_misses, series, summarize
from pgweir.stack import UNLIMITED, Pooler, Server, Service, Stack


def outcome(run: Recording) -> Result:
    stack, count = run.stack, len(run.books.ends_us)
    whole = _period(run, range(count))
    errors = run.errors | {"stuck": "nothing: the request waits for ever"}
    misses = goal_misses(stack.goal, whole.services)
    return Result(
        title=stack.title.value if stack.title else stack.origin.file or "",
        seed=run.seed,
        duration_s=whole.end_s,
        summary=whole.summary,
        services=whole.services,
        layers=whole.layers,
        bottleneck=whole.bottleneck,
        binds=whole.binds,
        stages=[_period(run, [stage]) for stage in range(count)] if count > 1 else [whole],
        errors={cause: errors[cause] for cause in whole.summary.failures},
        events=dict(sorted(run.events.items())),
        assumptions=assumptions(stack),
        goal_met=not misses if stack.goal.given else None,
        goal_misses=misses,
        series=series(run.books, [gauge.series for gauge in run.gauges]),
    )


def _period(run: Recording, stages: Sequence[int]) -> Period:
    books, services = run.books, run.stack.services
    peak = max(run.peaks[stage].peak_open for stage in stages)
    summary = summarize(books, stages, range(len(services)), peak)
    readings = [_reading(run.stack, gauge, stages) for gauge in run.gauges]
    binds, sentence = bottleneck(run.stack, readings, summary)
    return Period(
        start_s=books.ends_us[stages[0] - 1] / 1e6 if stages[0] else 0.0,
        end_s=books.ends_us[stages[-1]] / 1e6,
        summary=summary,
        services={
            service.name: summarize(books, stages, [index], peak)
            for index, service in enumerate(services)
            if service.load.steps
        },
        layers=[reading.layer for reading in readings],
        bottleneck=sentence,
        binds=binds,
    )


def _reading(stack: Stack, gauge: Gauge, stages: Sequence[int]) -> Reading:
    usages = [gauge.stages[stage] for stage in stages]
    samples = sum(usage.samples for usage in usages)
    limit = _limit(stack, gauge.part, max(usage.peak_replicas for usage in usages))
    layer = Layer(
        name=gauge.part.name,
        kind=gauge.series.kind,
        limit=limit if limit < UNLIMITED else None,
        open=round(sum(usage.open for usage in usages) / samples, 2),
        peak_open=max(usage.peak_open for usage in usages),
        busy=round(sum(usage.busy for usage in usages) / samples, 2),
        waiting=round(sum(usage.waiting for usage in usages) / samples, 2),
        peak_waiting=max(usage.peak_waiting for usage in usages),
        opened=sum(usage.opened for usage in usages),
        refused=sum(usage.refused for usage in usages),
    )
    held_by = sum((Counter(usage.held_by) for usage in usages), Counter[str]())
    queued_share = sum(usage.queued_samples for usage in usages) / samples
    return Reading(gauge.part, layer, queued_share, held_by, max(usage.leaked for usage in usages))


def _limit(stack: Stack, part: Service | Pooler | Server, replicas: int) -> int:
    if isinstance(part, Server):
        return part.usable
    if isinstance(part, Service):
        return replicas * part.processes.value * part.per_process.value
    fleet = Fleet(part, Copies.of(part), [Client.of(service) for service in stack.clients_of(part)])
    return replicas * instance_limit(pool for pool in pools_of(stack, fleet) if pool.clients)
