import json
from pathlib import Path
from urllib.parse import unquote

import pytest

from pgweir import examples
from pgweir.report.check_formats import FORMATS
from tests.report.projects import SIZE_LINE, check, compose, write

pytestmark = pytest.mark.usefixtures("here")

MESSAGE = "150 connections can reach db, which admits 97"
IGNORE = '[[ignore]]\nrule = "server-slots-exceeded"\nreason = "only one replica works at a time"\n'


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("size", "status"), [(97, 0), (98, 1)])
def test_only_an_error_fails_the_check_in_every_format(format, size, status):
    write({"compose.yaml": compose(size, replicas=1)})
    result = check("--format", format)
    assert (result.exit_code, "server-slots-exceeded" in result.stdout, result.stderr) == (status, bool(status), "")


@pytest.mark.parametrize("format", FORMATS)
def test_unusable_input_exits_2_and_writes_no_document(format):
    write({"bad.toml": "[postgres]\nmax_conections = 5\n"})
    result = check("bad.toml", "--format", format)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "bad.toml:2" in result.stderr


def test_json_has_the_published_keys():
    write({"compose.yaml": compose(50)})
    document = json.loads(check("--format", "json").stdout)
    server = {"name": "db", "usable": 97, "claim": {"steady": 150, "scaled": 150, "rollout": 150}, "complete": True}
    finding = {"rule": "server-slots-exceeded", "severity": "error", "message": MESSAGE}
    assert document["servers"][0].items() >= server.items()
    assert document["findings"][0].items() >= (finding | {"file": "compose.yaml", "line": SIZE_LINE}).items()
    assert [layer["id"] for layer in document["layers"]] == ["modes", "sizing", "multiplexing", "prepared", "stack"]


def test_text_gives_the_consequence_the_line_the_arithmetic_and_a_change_that_is_enough():
    write({"compose.yaml": compose(50)})
    text = " ".join(check().stdout.split())
    assert f"error[server-slots-exceeded]: {MESSAGE} --> compose.yaml:{SIZE_LINE} SPRING_DATASOURCE_" in text
    assert f"claim: 3 replicas (compose.yaml:10) x 50 per pool (compose.yaml:{SIZE_LINE}) = 150" in text
    assert "to 32 (3 x 32 = 96)" in text


@pytest.mark.parametrize("example", examples.catalog(), ids=lambda example: example.name)
def test_text_fits_80_columns_and_has_no_colour_in_a_pipe(example):
    write({example.path.name: example.path.read_text()})
    text = check(example.path.name, "--verbose").stdout
    assert [line for line in text.splitlines() if len(line) > 80 or not line.isprintable()] == []


def test_colour_is_dropped_under_no_color():
    write({"compose.yaml": compose(50)})
    assert ["\x1b[" in check(color=True, env={"NO_COLOR": value}).stdout for value in (None, "1")] == [True, False]


def test_sarif_places_each_result_and_describes_its_rule(here):
    write({"my stack/compose.yaml": compose(50)})
    document = json.loads(check(here / "my stack", "--format", "sarif").stdout)
    (run,) = document["runs"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "my%20stack/compose.yaml"}, "region": {"startLine": SIZE_LINE}}
    assert (document["version"], run["results"][0]["level"]) == ("2.1.0", "error")
    assert {result["ruleId"] for result in run["results"]} == {rule["id"] for rule in run["tool"]["driver"]["rules"]}


def test_github_annotates_the_line_in_one_escaped_command():
    write({"a,b/compose.yaml": compose(50)})
    error, notice, total = check("--format", "github").stdout.splitlines()
    head, _, message = error.removeprefix("::").partition("::")
    assert head == f"error file=a%2Cb/compose.yaml,line={SIZE_LINE},title=server-slots-exceeded"
    assert unquote(message).splitlines()[0] == MESSAGE
    assert (notice.split()[0], total) == ("::notice", "pgweir: 1 error, 1 note")


def test_standard_input_is_no_file_to_annotate():
    assert check("-", "--format", "github", input=compose(50)).stdout.startswith(
        "::error title=server-slots-exceeded::"
    )


def test_markdown_has_a_table_of_budgets():
    write({"compose.yaml": compose(50)})
    assert "| db | 97 | 150 | 150 | 150 | over by 53 |" in check("--format", "markdown").stdout.splitlines()


def test_a_name_stays_text_in_markdown_and_in_a_workflow_command():
    name = "<img src=x> [a](b) | @team ::error::x"
    write({"s.toml": f'[postgres]\nname = "{name}"\n[[service]]\npool.max_size = 98\n'})
    prose = [line for line in check("s.toml", "--format", "markdown").stdout.splitlines() if line[:4] != "    "]
    assert any(r"\<img src=x> \[a\](b) \| @" in line for line in prose)
    assert not any("@team" in line or " <img" in line for line in prose)
    commands = check("s.toml", "--format", "github").stdout.splitlines()
    assert [line.partition(" ")[0] for line in commands] == ["::error", "pgweir:"]


def test_a_file_name_cannot_drive_the_terminal_or_start_a_workflow_command():
    write({"a\x1b[2J\n::error::b/compose.yaml": compose(50)})
    for format in ("text", "github", "markdown"):
        lines = check("--verbose", "--format", format, color=True, env={"NO_COLOR": "1"}).stdout.splitlines()
        assert [line for line in lines if not line.isprintable() or line.lstrip().startswith("::error::")] == []


def test_an_ignored_error_passes_and_keeps_its_reason():
    write({"compose.yaml": compose(50), "pgweir.toml": IGNORE})
    assert (check().exit_code, "1 ignored" in check().stdout) == (0, True)
    assert "only one replica works at a time" in " ".join(check("--verbose").stdout.split())
    results = json.loads(check("--format", "sarif").stdout)["runs"][0]["results"]
    assert results[-1]["suppressions"] == [{"kind": "external", "justification": "only one replica works at a time"}]


def test_a_finding_cannot_be_ignored_without_a_reason():
    write({"compose.yaml": compose(50), "pgweir.toml": IGNORE.partition("reason")[0]})
    assert (check().exit_code, "reason: is required" in check().stderr) == (2, True)


def test_lines_that_need_the_same_edit_are_listed_under_one_finding():
    names = ("default_pool_size", "max_client_conn", "min_pool_size", "reserve_pool_size")
    write({"pgbouncer.ini": "[pgbouncer]\n" + "".join(f"{name} = 5 # why\n" for name in names)})
    text = check().stdout
    assert text.count("error[config-rejected]") == 1
    assert [f"--> pgbouncer.ini:{line}" in text for line in range(2, 6)] == [True] * 4


def test_many_alike_are_shortened_unless_verbose():
    write({"s.toml": "".join(f'[[service]]\nname = "s{index}"\npool.kind = "hikari"\n' for index in range(9))})
    assert "and 7 more leak-detection-off notes" in check("s.toml").stdout
    assert check("s.toml", "--verbose").stdout.count("note[leak-detection-off]") == 9


def test_a_limit_that_the_files_do_not_give_is_not_shown_as_a_number():
    write({"pgbouncer.ini": "[databases]\nshop = host=db user=app\n[pgbouncer]\n"})
    assert check().stdout.splitlines()[1].split()[:3] == ["db", "?", "20"]


def test_verbose_lists_each_setting_with_its_origin():
    write({"compose.yaml": compose(50)})
    lines = check("--verbose").stdout.splitlines()
    assert f"  pool.max_size = 50 (compose.yaml:{SIZE_LINE})" in lines
    assert "  pool.max_lifetime = 1,800 s (HikariCP default)" in lines


def test_environments_are_reported_apart_and_one_can_be_chosen():
    write({"compose.dev.yaml": compose(5), "compose.prod.yaml": compose(50)})
    servers = json.loads(check("--format", "json").stdout)["servers"]
    assert [server["claim"]["steady"] for server in servers] == [150, 15]
    assert [check(*options).exit_code for options in ((), ("-e", "dev"), ("-e", "prod"), ("-e", "moon"))] == [
        1,
        0,
        1,
        2,
    ]


def test_the_layers_follow_the_service_that_is_asked_for():
    Path("s.toml").write_text(examples.files("five-users")[0].read_text())
    assert "shop/search" in check("s.toml", "--service", "search").stdout
    assert "did you mean search?" in check("s.toml", "--service", "serch").stderr


def test_scale_multiplies_the_load():
    path = examples.files("fare-service")[0]
    assert [check(path, "--scale", scale).exit_code for scale in (0.5, 1)] == [0, 1]
