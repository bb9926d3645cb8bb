"""The command: its formats, the live view, and the scenario that it saves."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from pgweir.analysis.rules import RULES
from pgweir.cli import main
from pgweir.lab.servers import password_of
from pgweir.report.check_formats import FORMATS
from pgweir.report.doctor import render, screen
from tests.doctor.clinic import shown, until


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_every_format_carries_the_findings_and_no_password(clinic):
    pooler = clinic.pooler(databases={"app": f"user=app password={password_of('app')}"})
    clinic.connect(pooler, "SELECT pg_advisory_lock(1)")
    diagnosis = clinic.diagnose("advisory-lock-stranded")
    for format in FORMATS:
        for verbose in (False, True):
            text = render(format, diagnosis, verbose)
            assert ("advisory-lock-stranded" in text, "secret" in text) == (True, False)
    document = json.loads(render("json", diagnosis))
    assert (document["servers"][0]["usable"], document["live"]["pools"][0]["database"]) == (97, "app")
    assert json.loads(render("sarif", diagnosis))["runs"][0]["results"][0]["ruleId"] in RULES


def test_long_and_hostile_names_fit_the_terminal_and_do_not_drive_it(clinic):
    name = "a" * 50
    pooler = clinic.pooler(databases={name: "dbname=app"})
    clinic.connect(pooler, "BEGIN", dbname=name, application_name="\x1b[2J" + "b" * 60)
    diagnosis = clinic.diagnose()
    assert max(map(len, shown(diagnosis).splitlines())) <= 80
    assert "\x1b[2J" not in render("text", diagnosis) + screen(diagnosis, 24)
    assert all(len(screen(diagnosis, height).splitlines()) <= height for height in (5, 24))


def test_the_live_view_shows_a_fault_as_it_begins_and_ends_with_the_report(clinic):
    pooler = clinic.pooler()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pgweir", *clinic.arguments("1s"), "--watch"]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    seen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return text in seen

    try:
        until(lambda: shows(b"No queue stands"), seen.decode)
        clinic.connect(pooler, "SELECT pg_advisory_lock(1)")
        until(lambda: shows(b"advisory-lock-stranded"), seen.decode)
        process.send_signal(signal.SIGINT)
        until(lambda: shows(b"pgweir explain"), seen.decode)
        assert process.wait() == 1
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert b"DISCARD ALL" in seen.rpartition(b"\x1b[?1049l")[2]  # After the terminal's own screen is back.


def test_the_live_view_needs_a_terminal(clinic):
    result = run(*clinic.arguments(), "--watch")
    assert (result.exit_code, "needs a terminal" in result.stderr) == (2, True)


@pytest.mark.parametrize("pooled", [True, False], ids=["pooled", "direct"])
def test_a_saved_scenario_is_taken_as_it_is_by_the_other_commands(clinic, tmp_path, pooled):
    clinic.traffic(clinic.pooler({"default_pool_size": 10}) if pooled else clinic.postgres, 10, 0.01, rate=20)
    saved = tmp_path / "live.toml"
    until(lambda: run(*clinic.arguments("500ms" if pooled else "1500ms"), "--save", saved).exit_code < 2)
    assert "secret" not in saved.read_text()
    [rate] = [service["load"]["rate"] for service in tomllib.loads(saved.read_text())["service"]]
    simulated = json.loads(run("simulate", saved, "--scale", 2, "--format", "json").stdout)["summary"]
    assert simulated["requests"] == pytest.approx(2 * rate * 60, rel=0.15)
    assert run("plan" if pooled else "check", saved).exit_code == 0


def test_with_no_load_there_is_nothing_to_save(clinic, tmp_path):
    clinic.connect(clinic.pooler(), "SELECT 1")
    result = run(*clinic.arguments(), "--save", tmp_path / "live.toml")
    assert (result.exit_code, "no load to save" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_saved_scenario_takes_the_applications_pools_from_the_files(clinic, tmp_path):
    clinic.traffic(clinic.pooler(), 2, 0.01, rate=50)
    files, saved = tmp_path / "pgweir.toml", tmp_path / "live.toml"
    files.write_text('[postgres]\n[[service]]\nname = "fares"\nreplicas = 6\npool = {kind = "hikari", max_size = 12}\n')
    until(lambda: run(*clinic.arguments("500ms"), files, "--save", saved).exit_code < 2)
    [service] = tomllib.loads(saved.read_text())["service"]
    assert (service["name"], service["replicas"], service["pool"]["max_size"]) == ("fares", 6, 12)
    assert service["load"]["rate"] > 0
