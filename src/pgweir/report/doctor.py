"""A diagnosis: what was measured, and then the check's own rendering of the budget and the findings."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Final

import click
import msgspec

from pgweir.doctor.records import Diagnosis, Live, PoolFigures
from pgweir.report import check_formats
from pgweir.report.text import COLOURS, blocks, duration, heading, number, plural, printable, table, tally, width, wrap

_ROWS: Final = 12


def render(format: str, diagnosis: Diagnosis, verbose: bool = False) -> str:
    live, report = diagnosis.live, diagnosis.report
    if format == "json":
        document = check_formats.document([report]) | {"live": live}
        return msgspec.json.format(msgspec.json.encode(document), indent=2).decode()
    if format not in ("text", "markdown"):
        return check_formats.render(format, [report])
    if not verbose:  # The cascade is about files and forecasts. Here it would stand between the figures and the cause.
        report = msgspec.structs.replace(report, nodes=[], binds=None, servers=report.servers * (format != "text"))
    measured = blocks(*_measured(live, None if verbose else _ROWS), *(wrap(text, "not seen: ") for text in live.unseen))
    if format == "markdown":
        return blocks(
            check_formats.render(format, [report]), "### Measured", textwrap.indent(click.unstyle(measured), "    ")
        )
    return blocks(measured, check_formats.render(format, [report], verbose))


def screen(diagnosis: Diagnosis, height: int) -> str:
    """One frame of the live view, with a line for each finding."""
    findings = diagnosis.report.findings
    brief = [
        click.style(f"{found.severity}[{found.rule}]", fg=COLOURS[found.severity])
        + _cut(f": {found.message}", width() - len(found.severity + found.rule) - 2)
        for found in findings[: max(1, height // 4)]
    ]
    rows = max(1, (height - len(brief) - 16) // 2)
    body = blocks(*_measured(diagnosis.live, rows), "\n".join(brief)).split("\n")[: max(1, height - 2)]
    footer = f"{tally(findings).capitalize()}. Ctrl-C ends this, and prints the full report."
    return "\n".join([*body, "", click.style(_cut(footer, width()), dim=True)])


def _measured(live: Live, rows: int | None) -> Iterator[str]:
    if live.programs:
        read = ", ".join(f"{program} at {label}" for label, program in live.programs.items())
        yield click.style(wrap(f"Sampled {read} for {duration(round(live.seconds, 1))}."), dim=True)
    yield heading(live.verdict)
    if pools := [pool for pool in live.pools if pool.clients or pool.servers or pool.arrivals_per_s]:
        several = len({pool.instance for pool in live.pools}) > 1
        header = ("pool", "clients", "busy", "waiting", "rate/s", "hold", "wait", "longest")
        lines = [_table(header, [_pool_cells(pool, several) for pool in pools], 1, rows)]
        if any(pool.shared for pool in pools[:rows]):
            lines.append(wrap("~ PgBouncer counts by database; its pools share the count by their busy servers."))
        yield "\n".join(lines)
    if live.slots_in_use is not None:
        header = ("user", "application", "address", "slots", "pooled", "active", "idle", "in tx")
        cells = [
            [one.user, one.application, one.address or "?"]
            + [number(count) for count in (one.total, one.pooled, one.active, one.idle, one.idle_in_transaction)]
            for one in live.slots
        ]
        in_use = (
            f"PostgreSQL has {number(live.slots_in_use)} of {plural(live.slots_usable or 0, 'usable slot')} in use."
        )
        yield "\n".join([wrap(in_use), _table(header, cells, 3, rows)] if cells else [wrap(in_use)])


def _time(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    return duration(milliseconds / 1000) if milliseconds >= 0.01 else "0"


def _pool_cells(pool: PoolFigures, several: bool) -> list[str]:
    about, waiting = "~" * pool.shared, number(round(pool.waiting, 1))
    return [
        f"{pool.database}/{pool.user}" + f" {pool.instance}" * several,
        number(pool.clients),
        number(round(pool.busy, 1)) + (f"/{number(pool.pool_size)}" if pool.pool_size else ""),
        click.style(waiting, fg=COLOURS["error"], bold=True) if pool.cause else waiting,
        about + number(pool.arrivals_per_s),
        about * (pool.hold_ms is not None) + _time(pool.hold_ms),
        _time(pool.wait_ms),
        _time(pool.longest_wait_ms),
    ]


def _table(header: Sequence[str], rows: list[list[str]], names: int, most: int | None) -> str:
    """The first `names` columns give way to the terminal's width, the widest first."""
    shown = rows[:most]
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(header, *shown, strict=True)]
    room = width() - sum(widths[names:]) - 2 * (len(header) - 1)
    widest = next((size for size in range(width(), 12, -1) if sum(min(size, w) for w in widths[:names]) <= room), 12)
    cut = [[*(_cut(cell, widest, middle=True) for cell in row[:names]), *row[names:]] for row in shown]
    more = f"\nand {number(len(rows) - len(shown))} more" if len(rows) > len(shown) else ""
    return table(header, cut, "<" * names) + more


def _cut(text: str, room: int, *, middle: bool = False) -> str:
    """Names that are alike tend to differ at their ends, so they lose their middle."""
    text, tail = printable(text), (room - 3) // 2 * middle
    return text if len(text) <= room else f"{text[: max(0, room - 3 - tail)]}...{text[len(text) - tail :]}"
