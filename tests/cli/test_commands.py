"""What all commands share, and `simulate` and `plan` as a user runs them."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

import pgweir
from pgweir import examples
from pgweir.cli import COMMANDS

PGWEIR = [sys.executable, "-m", "pgweir"]
SMALL = """
[service]
pool = { kind = "hikari", max_size = 1 }
work.query_time = "10ms"
load = { rate = 150, duration = "10s" }

[goal]
p99 = "200ms"
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "pgweir.toml").write_text(SMALL)
    return lambda *words, **options: subprocess.run(
        [*PGWEIR, *words], cwd=tmp_path, capture_output=True, text=True, **options
    )


def on_a_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*PGWEIR, *words], stdout=theirs, stderr=theirs, env=os.environ | variables, start_new_session=True
    )
    os.close(theirs)
    return process, os.fdopen(ours, "rb", buffering=0)


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        seen += terminal.read(4096)
    return seen


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_has_an_example_and_fits_80_columns(run, command):
    done = run(command, "--help", env=os.environ | {"COLUMNS": "80"})
    assert done.returncode == 0
    assert "Example: " in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_importing_the_package_loads_no_library():
    program = "import sys; before = set(sys.modules); import pgweir; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["pgweir"]


def test_every_public_name_can_be_imported():
    assert [name for name in pgweir.__all__ if getattr(pgweir, name).__name__ != name] == []


def test_the_shell_completes_commands_and_options():
    def completed(line):
        words = {"_PGWEIR_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.check_output(PGWEIR, env=os.environ | words, text=True).split()

    assert completed("pgweir sim") == ["plain,simulate"]
    assert completed("pgweir plan --format d") == ["plain,diff"]


@pytest.mark.parametrize("command", ["check", "simulate", "plan"])
def test_json_is_one_document_and_text_fits_80_columns_without_colour(run, command):
    assert isinstance(json.loads(run(command, "--format", "json").stdout), dict)
    text = run(command).stdout
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(("variables", "coloured"), [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_it_asks_for_none(variables, coloured):
    process, terminal = on_a_terminal("simulate", examples.files("two-hundred-handlers")[0], **variables)
    with process, terminal:
        assert (b"\x1b[1m" in read_until(terminal, b"assumed")) == coloured


@pytest.mark.parametrize("command", ["check", "simulate", "plan", "explore", "lab"])
def test_unusable_input_exits_2_with_its_place_and_no_traceback(run, tmp_path, command):
    (tmp_path / "bad.toml").write_text("[service]\nreplicas = 'many'\n")
    done = run(command, "bad.toml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: bad.toml:2: service[0].replicas: expected a whole number")


def test_a_missed_goal_exits_1_and_the_saved_plan_meets_it(run):
    assert run("simulate").returncode == 1
    assert run("plan", "--save", "planned.toml").returncode == 0
    assert run("simulate", "planned.toml", "--seed", "99").returncode == 0


def test_scale_multiplies_the_load(run):
    summary = json.loads(run("simulate", "--scale", "0.5", "--format", "json").stdout)["summary"]
    assert summary["requests"] == pytest.approx(0.5 * 150 * 10, rel=0.1)


def test_a_reader_that_leaves_early_causes_no_traceback():
    with subprocess.Popen([*PGWEIR, "schema"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(("duration", "runs"), [("100h", "1"), ("10min", "1000")])
def test_a_long_run_shows_progress_and_ends_cleanly_at_ctrl_c(tmp_path, duration, runs):
    (tmp_path / "long.toml").write_text(SMALL.replace("10s", duration).replace("max_size = 1", "max_size = 9"))
    process, terminal = on_a_terminal("simulate", tmp_path / "long.toml", "--runs", runs)
    with process, terminal:
        read_until(terminal, b"simulating [")
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in read_until(terminal, b"interrupted")
        assert process.wait() == 130
