import click

from pgweir.analysis.rules import RULES
from pgweir.cli.options import format_option, show, show_json
from pgweir.report import rules
from pgweir.stack import InputError, nearest


@click.command(epilog="Example: pgweir explain server-slots-exceeded")
@click.argument("rule", required=False)
@format_option("text", "json", "markdown")
def explain(rule: str | None, output: str) -> None:
    """Explain a rule, or list them all."""
    if rule is not None and rule not in RULES:
        raise InputError(f"there is no rule called {rule}{nearest(rule, RULES) or '; pgweir explain lists them'}")
    chosen = [RULES[rule]] if rule else list(RULES.values())
    if output == "json":
        show_json({"rules": [rules.record(one) for one in chosen]})
    elif output == "markdown":
        show(rules.section(chosen[0]) if rule else rules.page())
    else:
        show(rules.entry(chosen[0]) if rule else rules.index())
