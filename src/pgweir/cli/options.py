"""Options and output that several commands share, so that they read the same everywhere."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from pgweir.stack import InputError
from pgweir.stack.forms import Duration

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def duration(text: str) -> float:
    """An option's type: seconds, from text with a unit."""
    return Duration(positive=True).parse(text)


def factor(text: str) -> float:
    """An option's type: a multiple, such as 5, 5x or 0.5."""
    if not (re.fullmatch(r"\d{0,6}\.?\d{1,6}x?", text) and (number := float(text.removesuffix("x")))):
        raise ValueError("expected a number above zero, such as 5 or 0.5")
    return number


def format_option(*formats: str) -> Decorator:
    """The first format is the default."""
    formats = formats or ("text", "json")
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "output", type=choice, default=formats[0], show_default=True, help="Output format.")


scenario_argument = click.argument(
    "scenario", nargs=-1, type=click.Path(path_type=Path), callback=lambda _, __, paths: paths or (Path(),)
)

seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32), default=1, show_default=True, help="The same seed gives the same run."
)

scale_option = click.option(
    "--scale", type=factor, default="1", metavar="N", help="Take N times the load of every service."
)


def show(text: str, err: bool = False) -> None:
    """Print text that may hold `click.style` colours; they are dropped in a pipe and under NO_COLOR."""
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def show_json(record: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(record), indent=2))


@contextmanager
def progress_line(label: str) -> Iterator[Callable[[float], None] | None]:
    """A function that shows the share done on a terminal's standard error, once a job has taken half a second."""
    next_at = time.monotonic() + 0.5

    def update(share: float) -> None:
        nonlocal next_at
        if time.monotonic() >= next_at:
            next_at = time.monotonic() + 0.1
            click.echo(f"\r{label} [{'#' * round(30 * share):30}] {share:.0%}", nl=False, err=True)

    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield update
    finally:
        click.echo("\r\x1b[K", nl=False, err=True)


def save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(path)) from None
    click.echo(f"wrote {path}", err=True)
