import click

from pgweir.cli.options import show_json
from pgweir.readers.scenario_writer import json_schema


@click.command(epilog="Example: pgweir schema > pgweir.schema.json")
def schema() -> None:
    """Print the JSON Schema of the scenario file."""
    show_json(json_schema())
