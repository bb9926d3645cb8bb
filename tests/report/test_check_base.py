import json
from pathlib import Path

import pytest

from tests.report.projects import check, compose, write


def since(*arguments):
    return json.loads(check(*arguments, "--base", "main", "--format", "json").stdout)["comparison"]


def moves(comparison):
    return [[claim and claim["rollout"] for claim in change["claim"]] for change in comparison["changes"]]


def rules(findings):
    return [finding["rule"] for finding in findings]


@pytest.fixture
def grown(commit):
    write({"deploy/compose.yaml": compose(replicas=3)})
    commit()
    write({"deploy/compose.yaml": compose(replicas=15)})


def test_base_shows_what_a_change_does_to_each_budget(grown):
    comparison = since()
    assert (moves(comparison), comparison["changes"][0]["terms"]) == ([[30, 150]], [["api", 30, 150]])
    assert (rules(comparison["introduced"]), comparison["resolved"]) == (["server-slots-exceeded"], [])


@pytest.mark.parametrize("format", ["text", "github", "markdown"])
def test_the_change_is_shown_to_people_too(grown, format):
    result = check("--base", "main", "--format", format)
    assert (result.exit_code, "30 -> 150" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("folder", "path"),
    [(".", "deploy"), (".", "deploy/compose.yaml"), ("deploy", "."), ("deploy", ".."), ("..", "shop"), ("/", "{top}")],
)
def test_the_result_is_the_same_wherever_it_is_run(grown, here, monkeypatch, folder, path):
    monkeypatch.chdir(folder)
    assert moves(since(path.format(top=here))) == [[30, 150]]


def test_environments_are_compared_each_with_its_own(commit, here):
    write({"compose.dev.yaml": compose(5), "compose.prod.yaml": compose(20)})
    commit()
    write({"compose.dev.yaml": compose(6)})
    assert moves(since()) == moves(since(here)) == moves(since("-e", "dev")) == [[15, 18]]


def test_a_finding_that_only_moved_is_neither_new_nor_resolved(commit):
    write({"compose.yaml": compose(50)})
    commit()
    write({"compose.yaml": "# The shop.\n" + compose(50)})
    assert [since()[key] for key in ("changes", "introduced", "resolved")] == [[], [], []]
    assert "No budget has changed." in check("--base", "main").stdout


def test_a_mended_finding_is_resolved(commit):
    write({"compose.yaml": compose(50)})
    commit()
    write({"compose.yaml": compose(30)})
    assert (rules(since()["resolved"]), check("--base", "main").exit_code) == (["server-slots-exceeded"], 0)


def test_a_second_refused_line_is_new(commit):
    write({"pgbouncer.ini": "[pgbouncer]\npool_mode = 'session'\n"})
    commit()
    write({"pgbouncer.ini": "[pgbouncer]\npool_mode = 'session'\npool_szie = 5\n"})
    assert [finding["line"] for finding in since()["introduced"]] == [3]


def test_growth_towards_a_server_that_is_not_known_is_shown(commit):
    hidden = compose().replace("jdbc:postgresql://db:5432/shop", "${DATABASE_URL}")
    write({"compose.yaml": hidden})
    commit()
    write({"compose.yaml": hidden.replace("replicas: 3", "replicas: 9")})
    assert [30, 90] in moves(since())


@pytest.mark.parametrize("paths", [(), ("compose.yaml",)])
def test_what_did_not_exist_is_new(commit, paths):
    commit()
    write({"compose.yaml": compose()})
    assert (moves(since(*paths)), since(*paths)["unreadable"]) == ([[None, 30]], "")


def test_a_base_that_cannot_be_read_does_not_fail_the_change_that_mends_it(commit):
    write({"compose.yaml": compose(), "pgweir.toml": "sources = 5\n"})
    commit()
    write({"pgweir.toml": ""})
    assert (check("--base", "main").exit_code, "pgweir.toml:1" in since()["unreadable"]) == (0, True)


def test_the_working_tree_is_untouched_and_no_filter_is_run(grown, git, commit):
    write({".gitattributes": "*.yaml filter=mark\n"})
    commit()
    write({"deploy/compose.yaml": compose(replicas=4)})
    git("config", "filter.mark.smudge", f"touch '{Path('ran').resolve()}'; cat")
    assert moves(since()) == [[150, 40]]
    assert git("status", "--porcelain") == " M deploy/compose.yaml\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--base", "moon"], "git does not know moon"), (["--base=--all"], "git does not know --all")],
)
def test_a_revision_that_does_not_exist_exits_2(grown, arguments, cause):
    result = check(*arguments)
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)


def test_base_needs_files_in_a_repository(here, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(here.parent))
    write({"compose.yaml": compose()})
    assert "not a git repository" in check("--base", "main").stderr
    assert "cannot compare standard input" in check("-", "--base", "main", input=compose()).stderr
