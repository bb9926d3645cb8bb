"""A plan's diff, applied by git to the user's own files."""

import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import pgweir
from pgweir.cli import main
from pgweir.planning import plan
from pgweir.planning.hunks import unified
from pgweir.planning.patches import patch
from pgweir.stack import KINDS
from tests.tables import service, stack

PROJECT = """
[postgres]
max_connections = 100

[service]
work = { query_time = "20ms", distribution = "constant" }
load = { rate = 200, duration = "10s" }

[goal]
p99 = "100ms"
"""
INI = """\
[databases]
shop = host=db dbname=shop password=hunter2

[pgbouncer]
; From the old fleet.
pool_mode = transaction
default_pool_size = 2
max_client_conn = 500"""
PROPERTIES = """\
spring.datasource.url=jdbc:postgresql://pgbouncer:6432/shop
spring.datasource.password=hunter2
spring.datasource.hikari.maximum-pool-size=40
# Milliseconds.
spring.datasource.hikari.connection-timeout=30000
"""
APPLICATIONS = {
    "spring": {"src/main/resources/application.properties": PROPERTIES},
    "rails": {
        "config/database.yml": "production:\n  adapter: postgresql\n  host: pgbouncer\n  port: 6432\n  database: shop\n"
        "  password: hunter2\n  pool: 2  # Per process.\n  checkout_timeout: 5\n"
    },
    "sqlalchemy": {
        "db.py": "from sqlalchemy import create_engine\n\nengine = create_engine(\n"
        '    "postgresql://app:hunter2@pgbouncer:6432/shop",\n    pool_size=30,  # Per process.\n'
        "    max_overflow=10,\n    pool_timeout=30,\n)\n"
    },
}


@pytest.fixture
def applied(tmp_path, monkeypatch):
    """Writes files, plans, applies the diff, and returns the plan and the patch."""
    monkeypatch.chdir(tmp_path)

    def apply(files, path="."):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        given = pgweir.read_stack(path)
        planned = plan(given)
        edits = patch(given, planned.stack)
        assert all(Path(name).read_bytes() == text.encode() for name, text in files.items())
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=edits.diff.encode(), check=True)
        return planned, edits

    return apply


@pytest.mark.parametrize("application", APPLICATIONS)
@pytest.mark.parametrize("saved", [str, lambda text: text.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_the_patched_files_are_the_plan_with_their_comments_and_without_their_secrets(applied, application, saved):
    files = {"pgweir.toml": PROJECT, "pgbouncer.ini": INI, **APPLICATIONS[application]}
    planned, edits = applied({name: saved(text) for name, text in files.items()})
    assert "hunter2" not in edits.diff
    assert edits.snippets == []
    assert pgweir.simulate(pgweir.read_stack(".")).summary == pgweir.simulate(planned.stack).summary
    for name, text in files.items():
        assert [Path(name).read_text().count(mark) for mark in "#;"] == [text.count(mark) for mark in "#;"]


def test_a_line_that_git_could_change_only_by_showing_a_secret_comes_as_a_snippet(applied):
    properties = PROPERTIES.replace("# Milliseconds.", "api.token=hunter2")
    _, edits = applied({"pgweir.toml": PROJECT, "pgbouncer.ini": INI, "application.properties": properties})
    assert "hunter2" not in edits.diff
    assert edits.snippets[0].text.startswith("spring.datasource.hikari.maximum-pool-size=")


def test_a_host_is_never_rewritten_to_reach_a_pooler_that_the_plan_adds(applied):
    project = PROJECT.replace("[service]", "[service]\nmax_replicas = 50")
    properties = PROPERTIES.replace("pgbouncer:6432", "postgres:5432")
    _, edits = applied({"pgweir.toml": project, "application.properties": properties})
    assert Path("application.properties").read_text().splitlines()[0] == properties.splitlines()[0]
    assert 'Connect to the host and port of "pgbouncer"' in edits.snippets[0].text


def test_a_scenario_gains_the_pooler_that_the_plan_adds(applied):
    text = "\ufeff# Ours.\n" + PROJECT.replace("[service]", "[service]\nmax_replicas = 50\npool.kind = 'hikari'")
    planned, edits = applied({"s.toml": text}, "s.toml")
    assert Path("s.toml").read_text().startswith("\ufeff# Ours.\n")
    assert pgweir.check(pgweir.read_stack("s.toml")).servers[0].claim == planned.after.servers[0].claim
    assert [snippet.where for snippet in edits.snippets] == ["application.properties", "pgbouncer.ini"]


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"none", "django", "sqlalchemy"}))
def test_a_snippet_uses_the_librarys_own_name_for_the_size(kind):
    before, after = (stack(service(pool={"kind": kind, "max_size": size})) for size in (10, 17))
    (snippet,) = patch(before, after).snippets
    assert KINDS[kind].spellings.get("max_size", "max_size") in snippet.text
    assert "17" in snippet.text


@pytest.mark.parametrize(
    "secret",
    [
        "- name: DB_PASSWORD\n  value: hunter2\n",
        "- value: hunter2\n  name: DB_PASSWORD\n",
        "password: >-\n  hunter2\n",
        "url: cG9zdGdyZXM6Ly9hcHA6hunter2aHVudGVyMkBkYg==\n",
        "errors: https://hunter2@errors.example/1\n",
    ],
)
def test_a_secret_that_its_own_line_does_not_name_is_never_shown_as_context(secret):
    old = f"size: 1\nother: 0\n{secret}size: 1\n".splitlines(keepends=True)
    diff = "".join(unified("app.yaml", old, [line.replace("size: 1", "size: 2") for line in old]))
    assert diff.count("+size: 2") == 2
    assert "hunter2" not in diff


def test_what_the_diff_leaves_out_is_said_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ini = INI.replace("hunter2", "hunter2 pool_size=1")
    Path("pgbouncer.ini").write_text(ini)
    Path("application.properties").write_text(PROPERTIES)
    Path("pgweir.toml").write_text(f'sources = ["."]\n{PROJECT}')
    result = CliRunner().invoke(main, ["plan", "--format", "diff"])
    assert result.stdout.startswith("--- a/")
    assert "shop = pool_size=" in result.stderr
    assert "hunter2" not in result.output
