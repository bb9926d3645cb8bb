"""The GitHub Action's own script, run as a runner would run it, and the pre-commit hook's definition."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.report.projects import check, compose, write

TOP = Path(__file__).parents[2]
ACTION = yaml.safe_load((TOP / "action.yml").read_text())
(HOOK,) = yaml.safe_load((TOP / ".pre-commit-hooks.yaml").read_text())


@pytest.fixture
def action(here, tmp_path):
    """Runs the last step, with this environment's pgweir where the install step puts its own."""
    program = tmp_path / "pgweir" / "bin" / "pgweir"
    write({program: f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pgweir "$@"\n'})
    program.chmod(0o755)
    step, summary = ACTION["runs"]["steps"][-1], tmp_path / "summary.md"

    def run(**given):
        inputs = {name: entry["default"] for name, entry in ACTION["inputs"].items()} | {"base": ""} | given
        env = {name: inputs[re.fullmatch(r"\${{ inputs\.(\w+) }}", value)[1]] for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary)}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True), summary.read_text()

    return run


def test_the_action_annotates_summarises_and_fails_on_an_error(action):
    write({"my stack/compose.yaml": compose(50), "other/compose.yaml": compose(70)})
    done, summary = action(paths="my stack\n", sarif="out.sarif")
    assert (done.returncode, done.stdout.startswith("::error file=my stack/compose.yaml")) == (1, True)
    assert ("| over by 53 |" in summary, "210" in summary) == (True, False)
    assert json.loads(Path("out.sarif").read_text())["runs"][0]["results"]


def test_the_action_fetches_the_base_of_a_shallow_checkout(action, git, commit, here, monkeypatch):
    for replicas in (3, 5):
        write({"compose.yaml": compose(replicas=replicas)})
        commit()
    base = git("rev-parse", "HEAD~").strip()
    git("clone", "--depth=1", here.as_uri(), here.parent / "checkout")
    monkeypatch.chdir(here.parent / "checkout")
    done, summary = action(base=base)
    assert (done.returncode, "30 -> 50" in summary) == (0, True)


def test_an_input_of_the_action_is_never_read_as_code(action):
    done, _ = action(paths="$(touch ran)", environment="`touch ran`")
    assert (done.returncode, Path("ran").exists()) == (2, False)


@pytest.mark.parametrize(
    ("file", "runs"),
    [("k8s/hpa.yaml", True), ("api/.env.prod", True), ("Procfile", True), ("pgweir.toml", True), ("README.md", False)],
)
def test_the_hook_runs_when_a_file_that_can_hold_a_setting_changes(file, runs):
    assert bool(re.search(HOOK["files"], file)) is runs


def test_the_hook_checks_the_whole_repository(here):
    write({"compose.yaml": compose(50)})
    program, command, *arguments = HOOK["entry"].split()
    assert (program, command, HOOK["pass_filenames"], check(*arguments).exit_code) == ("pgweir", "check", False, 1)
