import re

import pytest

from pgweir.lab.trial import run_lab
from tests.tables import stack


@pytest.fixture
def provoke(postgres_program, pgbouncer_program):
    """Runs a stack on both sides, and requires of both the given causes of failure, with the same words for each.

    Those in `perhaps` are left to chance. Counts are held loosely, since these runs are short.
    """

    def run(*services, causes=(), perhaps=(), peak=None, **layers):
        trial = run_lab(stack(*services, **layers))
        predicted, measured = trial.predicted, trial.measured
        assert measured.summary.failures.keys() - perhaps == set(causes), measured.errors
        assert predicted.summary.failures.keys() - perhaps == set(causes), predicted.errors
        for cause in set(causes) - {"deadline", "stuck", "wrong_statement", "queue_full"}:  # The model's own words.
            assert words(measured.errors[cause]).startswith(words(predicted.errors[cause]))
        if peak is not None:
            assert (predicted.summary.peak_server_connections, measured.summary.peak_server_connections) == (peak, peak)
        assert measured.summary.served == pytest.approx(predicted.summary.served, rel=0.35, abs=5)
        return trial

    return run


def words(error):
    """Without the severity, which drivers drop, and the numbers in statements' names and measured waits."""
    return re.sub(r'(?<=after )\d+(?=ms)|(?<=statement ")[^"]+', "", re.sub("^(FATAL|ERROR): ", "", error))
