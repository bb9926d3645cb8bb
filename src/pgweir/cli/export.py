from pathlib import Path

import click

from pgweir.cli.options import save
from pgweir.lab.locustfile import locustfile
from pgweir.readers.load import read_stack


@click.group(epilog="Example: pgweir export locust scenario.toml > locustfile.py")
def export() -> None:
    """Write a scenario for another tool."""


@export.command(epilog="Example: pgweir export locust scenario.toml --path /fare -o locustfile.py")
@click.argument("scenario", type=click.Path(path_type=Path))
@click.option("--service", default="", metavar="NAME", help="Whose load, if several services have one.")
@click.option("--path", default="/", show_default=True, help="What each request gets.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file.")
def locust(scenario: Path, service: str, path: str, output: Path | None) -> None:
    """Write a locustfile with the scenario's users, think time and stages."""
    text = locustfile(read_stack(scenario), service, path)
    if output:
        save(output, text)
    else:
        click.echo(text, nl=False)
