"""The simulator against runs on real servers. Each figure is the mean of three seeds, as three runs were measured."""

import json
import statistics
from pathlib import Path

import pytest

from pgweir.readers.load import read_stack
from pgweir.sim import simulate

SCENARIOS = sorted(Path(__file__).with_name("measured").glob("*.toml"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_prediction_is_within_tolerance_of_the_measured_range(path):
    measured = json.loads(path.with_suffix(".json").read_text())
    predicted = [simulate(read_stack(path), seed=seed).summary for seed in (1, 2, 3)]

    def within(ours, theirs, share=0.0, points=0.0):
        return min(theirs) * (1 - share) - points <= statistics.fmean(ours) <= max(theirs) * (1 + share) + points

    assert within([run.served for run in predicted], [run["requests"] - run["failed"] for run in measured], 0.05)
    shares = [run["failed"] / run["requests"] for run in measured]
    assert within([run.failure_share for run in predicted], shares, points=0.02)
    assert within([run.p50_ms for run in predicted], [run["p50_ms"] for run in measured], 0.10)
    assert within([run.p99_ms for run in predicted], [run["p99_ms"] for run in measured], 0.15)
    assert {run.peak_server_connections for run in predicted} == {run["peak_server_connections"] for run in measured}
    assert set(predicted[0].failures) == set(measured[0]["failures"])
