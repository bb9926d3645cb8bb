"""Predicted against measured: each figure's error, and whether it is within its tolerance."""

from collections.abc import Callable, Sequence
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from pgweir.sim.result import Summary

TIMER_GRAIN_MS: Final = 1.0
"""pg_sleep and the event loop both count whole milliseconds."""
RARE_CAUSE: Final = 0.01
"""A cause below this share of requests may be missing on the other side."""


class Measure(NamedTuple):
    title: str
    of: Callable[[Summary], float | None]
    share: float
    """The tolerance, as a share of the measured figure..."""
    least: float
    """...or this much, if that is more."""


MEASURES: Final = {
    "served": Measure("requests served", lambda summary: summary.served, 0.05, 1),
    "failure_share": Measure("failed", lambda summary: summary.failure_share, 0, 0.02),
    "p50_ms": Measure("p50", lambda summary: summary.p50_ms, 0.10, TIMER_GRAIN_MS),
    "p99_ms": Measure("p99", lambda summary: summary.p99_ms, 0.15, 2 * TIMER_GRAIN_MS),
    "peak_server_connections": Measure("peak servers", lambda summary: summary.peak_server_connections, 0.05, 1),
}

type Agreement = Literal["yes", "sensitive", "no"]
"""`sensitive`: it is within the tolerance only if the inputs are moved as far as the lab may be off in them."""


class Figure(Struct, frozen=True, kw_only=True):
    name: str
    predicted: float | None
    measured: float | None
    error: float | None
    """Predicted less measured: as a share of the measured, but for `failure_share`, where it is the difference."""
    agrees: Agreement


class Comparison(Struct, frozen=True, kw_only=True):
    start_s: float
    end_s: float
    predicted: Summary
    measured: Summary
    figures: list[Figure]
    unshared_causes: list[str]
    """Causes of failure that are common on one side, and absent from the other."""

    @property
    def agrees(self) -> bool:
        return not self.unshared_causes and all(figure.agrees != "no" for figure in self.figures)


def compare(predictions: Sequence[Summary], measured: Summary, start_s: float, end_s: float) -> Comparison:
    """The first prediction is the one that counts. The others show how far it moves for a small change of input."""
    predicted_causes = {cause for each in predictions for cause in each.failures}
    expected = set.intersection(*map(_common_causes, predictions))
    return Comparison(
        start_s=start_s,
        end_s=end_s,
        predicted=predictions[0],
        measured=measured,
        figures=[_figure(name, predictions, measured) for name in MEASURES],
        unshared_causes=sorted((expected - measured.failures.keys()) | (_common_causes(measured) - predicted_causes)),
    )


def _common_causes(summary: Summary) -> set[str]:
    return {cause for cause, count in summary.failures.items() if count > max(1, RARE_CAUSE * summary.requests)}


def _figure(name: str, predictions: Sequence[Summary], summary: Summary) -> Figure:
    measure = MEASURES[name]
    values, measured = [measure.of(each) for each in predictions], measure.of(summary)
    predicted = values[0]
    if predicted is None or measured is None:  # Nothing was served on one side, and `served` judges that.
        return Figure(name=name, predicted=predicted, measured=measured, error=None, agrees="yes")
    allowed = max(measure.share * measured, measure.least)
    known = [value for value in values if value is not None]
    agrees: Agreement = "no"
    if min(known) - allowed <= measured <= max(known) + allowed:
        agrees = "yes" if abs(predicted - measured) <= allowed else "sensitive"
    difference = predicted - measured
    error = difference if not (measure.share and difference) else difference / measured if measured else None
    return Figure(name=name, predicted=predicted, measured=measured, error=error and round(error, 4), agrees=agrees)
