"""The command line. Each command lives in the module of its name, and is imported only when it is run."""

from importlib import import_module
from typing import Final

import click

from pgweir.stack import InputError

COMMANDS: Final = (
    "check", "simulate", "explore", "plan", "lab", "doctor", "proxy", "init", "explain", "examples", "export", "schema",
)  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"pgweir.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(130)


def _show_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        build = "uncompiled" if str(import_module("pgweir.core.pool").__file__).endswith(".py") else "compiled"
        click.echo(f"pgweir {version('pgweir')} ({build})")
        ctx.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_show_version, help="Show the version."
)
def main() -> None:
    """Find out what your PostgreSQL connection stack does under load.

    Exit status: 0 fine, 1 an error finding or a missed goal, 2 unusable input.
    """
