from pathlib import Path

import click


def _show_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from pgweir.proxy.show import version

        click.echo(version())
        ctx.exit()


@click.command(epilog="Example: pgweir proxy /etc/pgbouncer/pgbouncer.ini")
@click.argument("ini", type=click.Path(path_type=Path))
@click.option("-q", "--quiet", is_flag=True, help="Do not log to standard error.")
@click.option("-u", "--user", default="", metavar="NAME", help="Run as this user.")
@click.option(
    "-V", "--version", is_flag=True, is_eager=True, expose_value=False, callback=_show_version, help="Show the version."
)
def proxy(ini: Path, quiet: bool, user: str) -> None:
    """Run a pooler that keeps to the server's limit.

    INI is a PgBouncer configuration, as it is. SIGTERM stops it once its clients have left, SIGINT once their
    transactions have ended, and a second signal at once.
    """
    from pgweir.proxy.process import run

    run(ini, quiet=quiet, user=user)
