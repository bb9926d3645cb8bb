import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread

import click


@click.command(epilog="Example: pgweir explore k8s/ pgbouncer.ini")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes any free port.  [default: 7432, if it is free]")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Address to listen on. Whoever can reach it sees the settings in your files.",
)
@click.option("--browser/--no-browser", default=True, show_default=True, help="Open the page.")
def explore(paths: tuple[Path, ...], port: int | None, host: str, browser: bool) -> None:
    """Move a setting in a web page, and watch every layer answer.

    PATHS are a scenario, or the files and folders that `check` reads. Without them, the page opens on an example.
    """
    from pgweir.readers.load import read_stacks
    from pgweir.web.server import serve

    def announce(url: str) -> None:
        click.echo(f"Exploring at {url} (Ctrl-C stops it)")
        if browser:  # Some browsers do not return until they are closed.
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    stacks = read_stacks(paths) if paths else []
    with suppress(KeyboardInterrupt):
        serve(stacks, host, port, announce)
