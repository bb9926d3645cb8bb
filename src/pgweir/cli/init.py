from pathlib import Path

import click

from pgweir.analysis.checking import budgets
from pgweir.cli.options import save, show
from pgweir.readers.load import PROJECT_FILE, choose_environment, read_stacks
from pgweir.report.starter import starter
from pgweir.stack import InputError, Value


@click.command(epilog="Example: pgweir init && $EDITOR pgweir.toml && pgweir check")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--environment", "-e", metavar="NAME", help="Describe only this one of the alternatives, such as prod.")
def init(folder: Path, environment: str | None) -> None:
    """Write a pgweir.toml with what a repository leaves unsaid.

    FOLDER is the repository; the default is the current folder. Each gap is a comment, to be filled in.
    """
    file = folder / PROJECT_FILE
    if file.exists(follow_symlinks=False):
        raise InputError("already exists; remove it to start again", str(file))
    stacks = read_stacks([folder])
    stack = choose_environment(stacks, Value(environment)) if environment else stacks[0]
    save(file, starter(stack, budgets(stack), [each.name for each in stacks], is_chosen=bool(environment)))
    show(f"Next: fill in what you know, then run pgweir check {folder}", err=True)
