"""A check for a terminal: each budget, the cascade through the five layers, and then the findings."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import click

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.records import PHASES, Budget, Change, Comparison, Layer, Node, Report
from pgweir.analysis.words import cited, duration, listed, number, plural
from pgweir.report.text import COLOURS, blocks, finding, heading, labelled, pointer, table, tally, wrap
from pgweir.stack import Finding, Note, Severity, Value

_SHOWN: Final = 3
"""Servers whose arithmetic is printed, and findings of one rule, unless all are asked for."""
_ERRORS_SHOWN: Final = 10

BUDGET_HEADER: Final = ("server", "usable", *PHASES, "")


def distinct(reports: Sequence[Report]) -> dict[Finding, list[str]]:
    """Each finding once, with the environments in which the same is said about the same line."""
    first: dict[object, Finding] = {}
    environments: dict[Finding, list[str]] = {}
    for report in reports:
        for found in report.findings:
            key = found.rule, found.severity, found.message, found.file, found.line
            names = environments.setdefault(first.setdefault(key, found), [])
            if report.environment not in names:
                names.append(report.environment)
    return environments


def text(reports: Sequence[Report], verbose: bool = False, comparison: Comparison | None = None) -> str:
    """The first environment in full, and the others in brief."""
    findings, parts = distinct(reports), []
    for report in reports:
        full = verbose or report is reports[0]
        title = " - ".join(filter(None, (report.title, f"Environment: {report.environment}" * (len(reports) > 1))))
        above = [found for found, names in findings.items() if report.environment in names[1:]]
        parts += [
            heading(title) if title else "",
            _table(report.budgets),
            *(_details(report, verbose) if full else ()),
            *_findings([found for found, names in findings.items() if names[0] == report.environment], verbose),
            wrap(f"Also here, as above: {tally(above)}.") if above else "",
        ]
    changes = _changes(comparison) if comparison else ""
    return blocks(*parts, _notes(reports, verbose), changes, _total(reports, list(findings)))


def outcome(budget: Budget) -> tuple[str, str]:
    """A few words on a budget, and the status that colours them."""
    if not budget.limit_known:
        return "limit not known", "note" if budget.fits else "warning"
    if not budget.fits:
        return f"over by {number(budget.claim.rollout - budget.usable)}{'' if budget.complete else '+'}", "error"
    if budget.complete:
        return "fits", "ok"
    return "fits, as far as is known" if budget.claim.rollout else "no client found", "note"


def budget_cells(budget: Budget) -> list[str]:
    claims = (number(budget.claim[phase]) + ("" if budget.complete else "+") for phase in PHASES)
    return [budget.name, number(budget.usable) if budget.limit_known else "?", *claims, outcome(budget)[0]]


def _table(budgets: Sequence[Budget]) -> str:
    rows = [
        [*budget_cells(budget)[:-1], click.style(words, fg=COLOURS[status])]
        for budget in budgets
        for words, status in (outcome(budget),)
    ]
    return table(BUDGET_HEADER, rows, "<>>>><") if rows else ""


def _details(report: Report, verbose: bool) -> Iterator[str]:
    """The arithmetic, and the cascade. A server alone has no cascade, so its settings are shown."""
    budgets = report.servers or report.budgets
    used = sorted((budget for budget in budgets if budget.claim.rollout), key=lambda budget: budget.fits)
    yield from map(_arithmetic, budgets if verbose else used[:_SHOWN] or budgets[:1])
    alone = all(node.kind == "server" for node in report.nodes)
    if verbose or alone:
        yield from (_settings(node) for node in report.nodes if node.settings)
    if not alone:
        yield from (_layer(index, layer) for index, layer in enumerate(report.layers, 1))
    if report.binds:
        yield wrap(report.binds.message)


def _arithmetic(budget: Budget) -> str:
    lines, before = [("usable", budget.limit)], None
    for phase in PHASES:
        if (workings := claim_workings(budget.terms[phase])) != before:
            lines += claim_workings(budget.terms[phase], phase)
        before = workings
    likely = [] if budget.likely_busy is None else [f"the peak load needs {number(budget.likely_busy)} on average"]
    if budget.always_open:
        likely.append(f"the pools keep {number(budget.always_open)} open with no load")
    if likely:
        lines.append(("likely", f"a claim is a ceiling; {listed(likely)}"))
    return "\n".join([heading(budget.name), labelled(lines)])


def _settings(node: Node) -> str:
    lines = (wrap(cited(f"{key} = {_shown(value)}", value), "  ", "    ") for key, value in node.settings.items())
    return "\n".join([heading(f"Settings of {node.name}"), *lines])


def _shown(setting: Value[Any]) -> str:
    match setting.value if setting.known else "?":
        case bool(flag):
            return str(flag).lower()
        case float(seconds):
            return duration(seconds)
        case int(count):
            return number(count)
        case dict(limits):
            return ", ".join(f"{name} {limit}" for name, limit in limits.items())
        case tuple(names):
            return ", ".join(names)
        case other:
            return str(other)


def _layer(index: int, layer: Layer) -> str:
    if layer.rules:
        status = click.style(layer.status, fg=COLOURS[layer.status])
    else:
        status = click.style("ok", fg=COLOURS["ok"]) if layer.judged else click.style("not judged", dim=True)
    lines = [f"{heading(f'{index}. {layer.title}')}  {status}", wrap(layer.verdict, "  ")]
    workings = [*layer.workings, *([("below", ", ".join(layer.rules))] if layer.rules else [])]
    return "\n".join([*lines, labelled(workings, 4)] if workings else lines)


def _findings(findings: Sequence[Finding], verbose: bool) -> Iterator[str]:
    kinds: dict[tuple[str, Severity], list[Finding]] = {}
    for found in findings:
        kinds.setdefault((found.rule, found.severity), []).append(found)
    for (_, severity), alike in kinds.items():
        if verbose or len(alike) <= _SHOWN:
            yield from map(finding, alike)
        elif severity is Severity.ERROR:
            yield from _errors(alike)
        else:
            yield from map(finding, alike[: _SHOWN - 1])
            yield _more(alike[_SHOWN - 1 :])


def _errors(alike: Sequence[Finding]) -> Iterator[str]:
    """Lines that need the same edit are listed together."""
    edits: dict[object, list[Finding]] = {}
    for found in alike:
        plain = found.file and found.source and found.help and not found.workings
        edits.setdefault(found.help if plain else found, []).append(found)
    groups = list(edits.values())
    for first, *rest in groups[:_ERRORS_SHOWN]:
        again = [f"  and likewise on {plural(len(rest), 'more line')}:", *map(pointer, rest)] if rest else []
        yield "\n".join([finding(first), *again])
    if left := [found for group in groups[_ERRORS_SHOWN:] for found in group]:
        yield _more(left)


def _more(alike: Sequence[Finding]) -> str:
    return wrap(f"... and {plural(len(alike), f'more {alike[0].rule} {alike[0].severity}')} (--verbose).")


def _notes(reports: Sequence[Report], verbose: bool) -> str:
    notes: list[Note] = list(dict.fromkeys(note for report in reports for note in report.notes))
    lines: list[tuple[str, str]] = [
        (note.action, ": ".join(filter(None, (note.file, note.detail))))
        for action in ("read", "assumed", "skipped")
        for note in notes
        if note.action == action and (verbose or action == "skipped")
    ]
    if not verbose and len(lines) > _SHOWN:
        lines[_SHOWN:] = [("", f"and {number(len(lines) - _SHOWN)} more (--verbose)")]
    if verbose:
        suppressed = dict.fromkeys(entry for report in reports for entry in report.suppressed)
        lines += [("ignored", f"{one.finding.rule}: {one.finding.message} ({one.reason})") for one in suppressed]
    return labelled(lines, 0)


def change_cells(change: Change) -> list[str]:
    def moved(*counts: int | None) -> str:
        was, now = (
            "none" if claim is None else "?" if count is None else number(count)
            for claim, count in zip(change.claim, counts, strict=True)
        )
        return now if was == now else f"{was} -> {now}"

    claims = (moved(*(claim[phase] if claim else None for claim in change.claim)) for phase in PHASES)
    name = f"{change.name} ({change.environment})" if change.environment else change.name
    return [name, moved(*change.usable), *claims]


def change_lines(comparison: Comparison) -> list[tuple[str, str]]:
    lines = [("base", f"could not be checked: {comparison.unreadable}")] if comparison.unreadable else []
    for change in comparison.changes:
        moves = sorted(change.terms, key=lambda term: -abs(term[2] - term[1]))
        lines += [(change.name, f"{label} {number(was)} -> {number(now)}") for label, was, now in moves[: 2 * _SHOWN]]
    for label, findings in (("new", comparison.introduced), ("resolved", comparison.resolved)):
        lines += [(label, f"{found.severity}[{found.rule}] {found.message}") for found in findings]
    return lines


def _changes(comparison: Comparison) -> str:
    changes = table(BUDGET_HEADER[:-1], map(change_cells, comparison.changes))
    parts = [heading(f"Since {comparison.base}"), changes if comparison.changes else "No budget has changed."]
    return "\n".join(filter(None, [*parts, labelled(change_lines(comparison))]))


def _total(reports: Sequence[Report], findings: Sequence[Finding]) -> str:
    ignored = {entry.finding for report in reports for entry in report.suppressed}
    files = {note.file for report in reports for note in report.notes if note.action == "read"}
    parts = [tally(findings).capitalize()]
    if ignored:
        parts.append(f"{number(len(ignored))} ignored")
    if len(files) > 1:
        parts.append(f"{plural(len(files), 'file')} read (--verbose lists them)")
    return wrap("; ".join(parts) + "." + (" `pgweir explain RULE` says more." if findings else ""))
