import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

EXAMPLE = Path(__file__).parents[2] / "examples/fare-service"


@pytest.mark.realtime
@pytest.mark.usefixtures("postgres_program", "locust_program")
def test_the_ramp_collapses_names_the_leaking_line_and_recovers_after_the_plan(tmp_path):
    scenario = tomlkit.parse((EXAMPLE / "fares.toml").read_text()).unwrap()
    [fares] = scenario["service"]
    fares["replicas"], fares["work"]["leak"], scenario["goal"]["p99"] = 1, 0.4, "2s"
    fares["pool"] |= {"acquire_timeout": "1s", "leak_threshold": "1s"}
    fares["load"]["stages"] = [{"duration": "2s", "users": 40}] * 2
    (tmp_path / "short.toml").write_text(tomlkit.dumps(scenario))
    output = subprocess.check_output([sys.executable, EXAMPLE / "ramp.py", tmp_path / "short.toml"], text=True)
    before, _, after = output.partition("After")
    line = int(re.search(r"service\.py:(\d+) in quote_leaky", before)[1])
    assert "pool.acquire()" in (EXAMPLE / "service.py").read_text().splitlines()[line - 1]
    assert "goal missed" in before
    assert "no leak reports\ngoal met" in after
