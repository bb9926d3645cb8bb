"""A check for a terminal: each budget, the cascade through the five layers, and then the findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

import click

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.records import PHASES, Budget, ByPhase, Change, Comparison, Layer, Report, Term
from pgweir.report.text import COLOURS, blocks, finding, heading, labelled, number, plural, table, tally, wrap
from pgweir.stack import Finding, Note, Severity

_SHOWN: Final = 3
"""Servers whose arithmetic is printed, and findings of one rule, unless all are asked for."""

BUDGET_HEADER: Final = ("server", "usable", *PHASES, "")


def text(reports: Sequence[Report], verbose: bool = False, comparison: Comparison | None = None) -> str:
    parts, shown = [], set[Finding]()
    for report in reports:
        named = f"Environment: {report.environment}" if len(reports) > 1 else ""
        repeated = [found for found in report.findings if found in shown]
        parts += [
            heading(" - ".join(filter(None, (report.title, named)))) if report.title or named else "",
            *_budgets(report, verbose),
            *(_cascade(report) if verbose or report is reports[0] else ()),
            *_findings([found for found in report.findings if found not in shown], verbose),
            wrap(f"Also here, as above: {tally(repeated)}.") if repeated else "",
        ]
        shown.update(report.findings)
    return blocks(*parts, _notes(reports, verbose), _changes(comparison) if comparison else "", _total(reports))


def outcome(budget: Budget) -> tuple[str, str]:
    """A few words on a budget, and the status that colours them."""
    if not budget.limit_known:
        return "limit not known", "note" if budget.fits else "warning"
    if not budget.fits:
        return f"over by {number(budget.claim.rollout - budget.usable)}{'' if budget.complete else '+'}", "error"
    return ("fits", "ok") if budget.complete else ("not all known", "note")


def budget_cells(budget: Budget) -> list[str]:
    claims = (number(budget.claim[phase]) + ("" if budget.complete else "+") for phase in PHASES)
    return [budget.name, number(budget.usable) + ("" if budget.limit_known else "?"), *claims, outcome(budget)[0]]


def _by_phase(terms: ByPhase[list[Term]]) -> list[tuple[str, str]]:
    """Each phase that differs from the one before it."""
    distinct = {tuple(text for _, text in claim_workings(terms[phase])): phase for phase in reversed(PHASES)}
    return [line for phase in PHASES if phase in distinct.values() for line in claim_workings(terms[phase], phase)]


def _budgets(report: Report, verbose: bool) -> Iterator[str]:
    if not report.servers:
        return
    rows = [
        [*budget_cells(budget)[:-1], click.style(words, fg=COLOURS[status])]
        for budget in report.servers
        for words, status in (outcome(budget),)
    ]
    yield table(BUDGET_HEADER, rows, "<>>>><")
    used = sorted((budget for budget in report.servers if budget.claim.rollout), key=lambda budget: budget.fits)
    for budget in (used if verbose else used[:_SHOWN]) or report.servers[:1]:
        lines = [("usable", budget.limit), *_by_phase(budget.terms)]
        likely = [f"{number(budget.always_open)} stay open with no load"] if budget.always_open else []
        if budget.likely_busy is not None:
            likely.insert(0, f"the peak load keeps {number(budget.likely_busy)} busy on average")
        if likely:
            lines.append(("likely", f"those are ceilings; {', and '.join(likely)}"))
        yield "\n".join([heading(budget.name), labelled(lines)])


def _cascade(report: Report) -> Iterator[str]:
    if any(node.kind != "server" for node in report.nodes):
        yield from (_layer(index, layer) for index, layer in enumerate(report.layers, 1))
    if report.binds:
        yield wrap(report.binds.message)


def _layer(index: int, layer: Layer) -> str:
    status = click.style(layer.status, fg=COLOURS[layer.status])
    lines = [f"{heading(f'{index}. {layer.title}')}  {status}", wrap(layer.verdict, "  ")]
    return "\n".join([*lines, labelled(layer.workings, 4)] if layer.workings else lines)


def _findings(findings: Sequence[Finding], verbose: bool) -> Iterator[str]:
    seen: Counter[tuple[str, Severity]] = Counter()
    totals = Counter((found.rule, found.severity) for found in findings)
    for found in findings:
        kind = found.rule, found.severity
        seen[kind] += 1
        # Each error needs its own edit, so none is left out.
        if verbose or found.severity is Severity.ERROR or seen[kind] <= _SHOWN:
            yield finding(found)
        elif seen[kind] == totals[kind]:
            yield wrap(f"... and {plural(totals[kind] - _SHOWN, f'more {found.rule} {found.severity}')} (--verbose).")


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
    def moved(before: int | None, after: int | None) -> str:
        was, now = ("none" if count is None else number(count) for count in (before, after))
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


def _total(reports: Sequence[Report]) -> str:
    findings = dict.fromkeys(found for report in reports for found in report.findings)
    ignored = {entry.finding for report in reports for entry in report.suppressed}
    files = {note.file for report in reports for note in report.notes if note.action == "read"}
    parts = [tally(findings).capitalize()]
    if ignored:
        parts.append(f"{number(len(ignored))} ignored")
    if len(files) > 1:
        parts.append(f"{plural(len(files), 'file')} read (--verbose lists them)")
    return wrap("; ".join(parts) + "." + (" `pgweir explain RULE` says more." if findings else ""))
