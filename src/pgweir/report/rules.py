"""The rules' entries: for `pgweir explain`, and as the reference page."""

import click

from pgweir.analysis.layers import LAYERS
from pgweir.analysis.rules import RULES, Rule
from pgweir.report.text import COLOURS, blocks, heading, wrap


def _by_layer() -> list[tuple[str, list[Rule]]]:
    titles = {layer: title for layer, (title, _) in LAYERS.items()}
    groups = [*titles.items(), (None, "Files and settings")]
    return [(title, [rule for rule in RULES.values() if rule.layer == layer]) for layer, title in groups]


def entry(rule: Rule) -> str:
    title = click.style(f"{rule.severity}[{rule.id}]", fg=COLOURS[rule.severity], bold=True)
    return blocks(wrap(rule.summary, f"{title}: ", "    "), *map(wrap, rule.paragraphs[1:]))


def index() -> str:
    column = max(map(len, RULES)) + 1
    return blocks(
        *(
            "\n".join([heading(title), *(wrap(rule.summary, f"  {rule.id:{column}}") for rule in rules)])
            for title, rules in _by_layer()
        )
    )


def record(rule: Rule) -> dict[str, str | None]:
    parts = dict(zip(("summary", "problem", "fix", "ignore"), rule.paragraphs, strict=True))
    return {"id": rule.id, "severity": rule.severity, "layer": rule.layer, **parts}


def section(rule: Rule) -> str:
    return blocks(f"### {rule.id}", *rule.paragraphs)


def page() -> str:
    """docs/rules.md."""
    rows = [
        f"| [`{rule.id}`](#{rule.id}) | {rule.severity} | {rule.summary} |"
        for _, rules in _by_layer()
        for rule in rules
    ]
    parts = [
        "# Rules",
        "<!-- Generated from the rules' entries: pgweir explain --format markdown > docs/rules.md -->",
        "`pgweir explain RULE` prints these entries. The severity is the highest that a rule reports: a finding that"
        " rests on an assumed or unknown limit is at most a warning. [check.md](check.md#ignoring-a-finding) says how"
        " to ignore one.",
        "\n".join(["| Rule | Severity | Summary |", "|---|---|---|", *rows]),
    ]
    for title, rules in _by_layer():
        parts += [f"## {title}", *map(section, rules)]
    return blocks(*parts)
