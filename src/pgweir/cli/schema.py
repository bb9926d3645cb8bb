import click

from pgweir.cli.options import format_option, show, show_json
from pgweir.readers.scenario_writer import json_schema
from pgweir.report import reference


@click.command(epilog="Example: pgweir schema > pgweir.schema.json")
@format_option("json", "markdown")
def schema(output: str) -> None:
    """Print the scenario file's keys, as a JSON Schema or as tables."""
    if output == "json":
        show_json(json_schema())
    else:
        show(reference.page())
