from collections.abc import Sequence
from pathlib import Path

import click

from pgweir.analysis import Report, check_all
from pgweir.analysis.records import Comparison
from pgweir.cli.options import format_option, show
from pgweir.readers.load import read_stacks
from pgweir.report.check_formats import FORMATS, render
from pgweir.stack import InputError


@click.command(epilog="Example: helm template ./chart | pgweir check - pgbouncer.ini")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--environment", "-e", metavar="NAME", help="Check only this one of the alternatives, such as prod.")
@click.option("--base", metavar="GIT_REF", help="Also show what has changed in each budget since this revision.")
@click.option(
    "--verbose", "-v", is_flag=True, help="List what was read, skipped, assumed and ignored; shorten nothing."
)
@format_option(*FORMATS)
def check(paths: Sequence[Path], environment: str | None, base: str | None, verbose: bool, output: str) -> None:
    """Check that a stack's files fit together.

    PATHS are folders, scenarios or configuration files, or - for standard input. The default is the current folder.
    """
    paths = paths or [Path()]
    reports = _reports(paths, environment)
    show(render(output, reports, verbose, _since(base, paths, environment, reports) if base is not None else None))
    if any(report.failed for report in reports):
        raise SystemExit(1)


def _reports(paths: Sequence[Path], environment: str | None) -> list[Report]:
    reports = check_all(read_stacks(paths))
    chosen = [report for report in reports if environment in (None, report.environment)]
    if not chosen:
        names = ", ".join(report.environment for report in reports if report.environment)
        raise InputError(
            f"there is no environment {environment}; " + (f"there are: {names}" if names else "none is named")
        )
    return chosen


def _since(base: str, paths: Sequence[Path], environment: str | None, reports: list[Report]) -> Comparison:
    from pgweir.analysis.comparison import compare
    from pgweir.readers.revision import checked_out

    with checked_out(base, paths) as then:
        try:
            return compare(base, _reports(then, environment) if then else [], reports)
        except InputError as error:  # The change may be what mends it.
            return compare(base, [], reports, str(error))
