"""The manual, held against the program: its commands run, its output is real, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from pgweir.readers.scenario import Scenario
from pgweir.report import reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
ENVIRONMENT = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


def shown_in(output, shown):
    """A line of `...` stands for any lines. So does the end."""
    pattern = "".join(r"(?:.*\n)*?" if line.strip() == "..." else rf"{re.escape(line.rstrip())} *\n" for line in shown)
    return re.match(pattern, output)


@pages_with("console")
def test_the_commands_run_and_print_what_the_page_shows(page, tmp_path):
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, *shown = step.rstrip().splitlines()
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode in (0, 1), done.stdout
        assert "Traceback" not in done.stdout
        assert shown_in(done.stdout, shown), f"{command} prints:\n{done.stdout}"


@pages_with("toml")
def test_the_scenarios_use_only_real_keys(page):
    for text in blocks(page, "toml"):
        if "[tool." not in text:
            own = Scenario.parse(text, page.name).own
            assert own.given or own.parts


def test_the_python_api_page_runs(tmp_path):
    subprocess.run(["pgweir", "examples", "fare-service"], cwd=tmp_path, env=ENVIRONMENT, check=True)
    program = "".join(blocks(ROOT / "docs/api.md", "python"))
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE)


def test_the_reference_of_keys_is_current():
    assert (ROOT / "docs/scenario-keys.md").read_text() == reference.page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
