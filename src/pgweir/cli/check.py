from collections.abc import Callable, Sequence
from pathlib import Path

import click

from pgweir.analysis import Report, check_all
from pgweir.analysis.records import Comparison
from pgweir.cli.options import format_option, scale_option, show
from pgweir.readers.load import NothingFound, choose_environment, read_stacks
from pgweir.report.check_formats import FORMATS, render
from pgweir.stack import InputError, Value, nearest


@click.command(epilog="Example: helm template ./chart | pgweir check - pgbouncer.ini")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--environment", "-e", metavar="NAME", help="Check only this one of the alternatives, such as prod.")
@click.option("--service", metavar="NAME", help="Follow this service through the layers. Default: the worst off.")
@click.option("--base", metavar="GIT_REF", help="Also show what has changed in each budget since this revision.")
@scale_option
@click.option(
    "--verbose", "-v", is_flag=True, help="List what was read, skipped, assumed and ignored; shorten nothing."
)
@format_option(*FORMATS)
def check(
    paths: Sequence[Path],
    environment: str | None,
    service: str | None,
    base: str | None,
    scale: float,
    verbose: bool,
    output: str,
) -> None:
    """Check that a stack's files fit together.

    PATHS are folders, scenarios or configuration files, or - for standard input. The default is the current folder.
    """

    def reports_of(paths: Sequence[Path]) -> list[Report]:
        stacks = [stack.scaled(load=scale) for stack in read_stacks(paths)]
        reports = check_all(stacks, service or "")
        return [reports[stacks.index(choose_environment(stacks, Value(environment)))]] if environment else reports

    paths = paths or [Path()]
    reports = reports_of(paths)
    services = [node.name for report in reports for node in report.nodes if node.kind == "service"]
    if service is not None and service not in services:
        raise InputError(f"there is no service called {service}{nearest(service, services)}")
    show(render(output, reports, verbose, None if base is None else _since(base, paths, reports_of, reports)))
    if any(report.failed for report in reports):
        raise SystemExit(1)


def _since(
    base: str, paths: Sequence[Path], reports_of: Callable[[Sequence[Path]], list[Report]], now: list[Report]
) -> Comparison:
    from pgweir.analysis.comparison import compare
    from pgweir.readers.revision import checked_out

    with checked_out(base, paths) as then:
        try:
            return compare(base, reports_of(then) if then else [], now)
        except NothingFound:
            return compare(base, [], now)
        except InputError as error:  # The change may be what mends it.
            return compare(base, [], now, str(error))
