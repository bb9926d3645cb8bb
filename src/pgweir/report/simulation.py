"""A simulation's result as text."""

from collections.abc import Iterable
from itertools import starmap

import click

from pgweir.report.text import blocks, duration, heading, labelled, number, percent, plural, table, wrap
from pgweir.sim.result import Interval, Layer, Result, Summary

_EVENTS = {
    "evictions": ("idle server connection", "evicted for another pool"),
    "leaks": ("connection", "leaked"),
    "lifetime_closes": ("server connection", "recycled for age"),
    "orphaned_backends": ("backend", "ran on after the client had gone"),
    "queued_notices": ("NOTICE", "sent to queued clients"),
    "reparses": ("statement", "prepared again after falling out of a cache"),
    "reserve_connections": ("connection", "opened from the reserve"),
}
_MOST_ROWS = 30


def text(result: Result) -> str:
    run = f"{duration(result.duration_s)} of load, seed {result.seed}"
    return blocks(
        heading(f"{result.title} ({run})" if result.title else run),
        wrap(result.bottleneck),
        _requests(result),
        _stages(result),
        _failures(result),
        _time(result.summary),
        _layers(result.layers),
        "\n".join(starmap(_event, result.events.items())),
        _intervals(result),
        labelled((("assumed", assumption) for assumption in result.assumptions[:_MOST_ROWS]), indent=0),
        _goal(result),
    )


def _event(event: str, count: int) -> str:
    noun, fate = _EVENTS[event]
    return wrap(f"{plural(count, noun)} {fate}", "  ")


def latency(ms: float | None) -> str:
    return "-" if ms is None else duration(ms / 1000)


def _figures(summary: Summary) -> list[str]:
    failed = click.style(percent(summary.failure_share), fg="red") if summary.failed else "0"
    times = map(latency, (summary.p50_ms, summary.p90_ms, summary.p99_ms))
    return [f"{summary.requests:,}", number(summary.throughput_per_s), failed, *times]


def _summaries(title: str, rows: Iterable[tuple[str, Summary]]) -> str:
    header = [title, "requests", "served/s", "failed", "p50", "p90", "p99"]
    return table(header, ([name, *_figures(summary)] for name, summary in rows))


def _requests(result: Result) -> str:
    rows = list(result.services.items())
    if len(rows) > _MOST_ROWS:
        rows = sorted(rows, key=lambda row: (-row[1].failure_share, -(row[1].p99_ms or 0)))[:_MOST_ROWS]
    total = [(f"all {len(result.services):,}", result.summary)] if len(rows) > 1 else []
    retries = f"\n  and {result.summary.retries:,} retries" if result.summary.retries else ""
    return _summaries("service", rows + total) + retries


def _stages(result: Result) -> str:
    if len(result.stages) < 2:
        return ""
    names = [f"{number(stage.start_s)}-{number(stage.end_s)} s" for stage in result.stages]
    rows = []
    for name, stage in zip(names, result.stages, strict=True):
        rows.append((name, stage.summary))
        if 1 < len(stage.services) <= 5:
            rows += [(f"  {service}", summary) for service, summary in stage.services.items()]
    verdicts = [(name, stage.bottleneck) for name, stage in zip(names, result.stages, strict=True) if stage.binds]
    return blocks(_summaries("stage", rows), labelled(verdicts))


def _failures(result: Result) -> str:
    lines = [
        f"  {click.style(f'{count:,} {cause}', fg='red')}\n{wrap(result.errors[cause], '    ')}"
        for cause, count in result.summary.failures.items()
    ]
    return "\n".join([heading("What callers see"), *lines]) if lines else ""


def _time(summary: Summary) -> str:
    if not (summary.time and summary.mean_ms):
        return ""
    time = summary.time
    parts = {
        "application queue": time.application_queue_ms,
        "pooler queue": time.pooler_queue_ms,
        "connecting": time.connecting_ms,
        "server": time.server_ms,
        "other work, failed attempts": time.other_ms,
    }
    rows = [
        [name, latency(ms), f"{ms / summary.mean_ms:.0%}", "#" * round(30 * ms / summary.mean_ms)]
        for name, ms in parts.items()
        if ms > 0
    ]
    return table(["where the time went", "mean", "share", ""], rows, align="<>><")


def _layers(layers: list[Layer]) -> str:
    services = sorted((layer for layer in layers if layer.kind == "service"), key=lambda layer: -layer.waiting)
    hidden = {layer.name for layer in services[_MOST_ROWS:]}
    rows = [
        [
            layer.name,
            "none" if layer.limit is None else f"{layer.limit:,}",
            f"{layer.peak_open:,}",
            *(number(round(mean, 1)) for mean in (layer.busy, layer.waiting)),
            *(f"{count:,}" for count in (layer.opened, layer.refused)),
        ]
        for layer in layers
        if layer.kind != "service" or layer.name not in hidden
    ]
    return table(["connections", "limit", "peak", "mean busy", "mean waiting", "opened", "refused"], rows)


def _intervals(result: Result) -> str:
    if not result.intervals:
        return ""

    def row(name: str, interval: Interval) -> list[str]:
        show = latency if name.endswith("_ms") else percent if name.endswith("_share") else number
        return [name, show(interval.mean), f"{show(interval.low)} to {show(interval.high)}"]

    header = [f"over {result.runs} runs", "mean", "95% interval"]
    return table(header, (row(name, interval) for name, interval in result.intervals.items()))


def _goal(result: Result) -> str:
    if result.goal_met is None:
        return ""
    if result.goal_met:
        return click.style("goal met", fg="green", bold=True)
    label = click.style("goal missed: ", fg="red", bold=True)
    return "\n".join(wrap(miss, label) for miss in result.goal_misses[:_MOST_ROWS])
