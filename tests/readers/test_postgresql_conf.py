import random

import pytest

from pgweir.readers.config_files import Files, Source
from pgweir.readers.postgresql_conf import Conf, read_conf, to_stack
from pgweir.stack import Basis, Origin, Severity, Value

SAMPLE = """\
max_connections = 200   # a trailing comment is legal here
Superuser_Reserved_Connections 5
idle_in_transaction_session_timeout = 600000
statement_timeout = '1.5 s'
primary_conninfo = 'host=db password=hunter2'
pg_stat_statements.max = 5000
port = 5433
"""


def read(text, version=None, files=None):
    return Conf(version and Value(version), files).load(Source(text, "postgresql.conf"))


def faults(conf):
    return [(finding.rule, finding.line) for finding in to_stack(conf).findings]


def test_a_clean_file_gives_a_server_whose_values_know_their_lines():
    conf = read(SAMPLE)
    server = conf.server()
    assert (conf.findings, server.usable, conf.port) == ([], 195, 5433)
    assert (server.idle_in_transaction_session_timeout.value, server.statement_timeout.value) == (600, 1.5)
    assert server.max_connections.origin == Origin(
        Basis.GIVEN, "postgresql.conf", 1, "max_connections", "max_connections = 200"
    )


@pytest.mark.parametrize(
    ("line", "setting", "meant"),
    [
        ('max_connections = "300"', "max_connections", 300),
        ("max_connections = 300;", "max_connections", 300),
        ("max_connections = 300 ; note", "max_connections", 300),
        ("max_connections: 300", "max_connections", 300),
        ("max_connections = 1,000", "max_connections", 1000),
        ("max_connections = 0", "max_connections", 100),
        ("\ufeffmax_connections = 300", "max_connections", 300),
        ("statement_timeout = 5 min", "statement_timeout", 300),
        ("statement_timeout = 5m", "statement_timeout", 300),
        ("statement_timeout = 30sec", "statement_timeout", 30),
        ("statement_timeout = 250MS", "statement_timeout", 0.25),
        ("statement_timeout = 1.5s", "statement_timeout", 1.5),
    ],
)
def test_a_refused_line_is_a_finding_and_reading_goes_on_with_what_was_meant(line, setting, meant):
    conf = read(f"{line}\nsuperuser_reserved_connections = 4")
    assert faults(conf) == [("config-rejected", 1)]
    assert getattr(conf.server(), setting).value == meant
    assert conf.server().superuser_reserved_connections.value == 4


def test_a_bad_value_in_an_overridden_line_is_not_noticed():
    assert faults(read("max_connections = many\nmax_connections = 50")) == []


@pytest.mark.parametrize(
    ("name", "refusing"),
    [
        ("stats_temp_directory", {15, 16, 17, 18}),
        ("vacuum_defer_cleanup_age", {16, 17, 18}),
        ("reserved_connections", {14, 15}),
        ("transaction_timeout", {14, 15, 16}),
        ("io_workers", {14, 15, 16, 17}),
    ],
)
def test_a_name_is_refused_only_by_a_known_version_that_lacks_it(name, refusing):
    assert {
        version for version in (None, 13, 14, 15, 16, 17, 18, 19) if read(f"{name} = 1", version).findings
    } == refusing


def test_a_typo_is_an_error_and_a_retired_name_is_a_warning_while_the_version_is_unknown():
    typo, retired = read("max_connection = 1\nwal_keep_segments = 8").findings
    assert (typo.severity, typo.help) == (Severity.ERROR, "did you mean max_connections?")
    assert retired.severity is Severity.WARNING


@pytest.mark.parametrize(("slots", "expected"), [(3, [("config-rejected", 1)]), (4, [])])
def test_the_reserves_must_leave_a_slot(slots, expected):
    assert faults(read(f"max_connections = {slots}")) == expected


def test_precedence_is_file_then_includes_in_place_then_auto_conf_then_flags(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "postgresql.conf").write_text("max_connections = 10\nport = 1\ninclude_dir 'conf.d'")
    (tmp_path / "conf.d/10.conf").write_text("max_connections = 20")
    (tmp_path / "conf.d/9.conf").write_text("max_connections = 30")
    (tmp_path / "postgresql.auto.conf").write_text("port = '2'")
    (tmp_path / "PG_VERSION").write_text("16\n")
    conf = read_conf(tmp_path / "postgresql.conf")
    assert (conf.server().max_connections.value, conf.port, conf.server().release) == (30, 2, (16,))
    conf.set("MAX_CONNECTIONS", "40", Origin(Basis.GIVEN, "compose.yml", 3))
    assert conf.server().max_connections.value == 40


def test_includes_that_are_not_found_may_override():
    conf = read("include '/etc/a.conf'\ninclude_if_exists 'b.conf'\ninclude_dir 'conf.d'")
    assert faults(conf) == [("include-not-found", 1), ("include-not-found", 3)]
    assert any("b.conf" in note.detail for note in conf.notes)


def test_an_include_loop_is_refused_by_name():
    files = Files({"conf.d/a.conf": Source("include_dir '/etc/conf.d'\nport = 9", "a.conf")})
    conf = read("include_dir 'conf.d'", files=files)
    assert ["postgresql.conf -> a.conf -> a.conf" in finding.message for finding in conf.findings] == [True]
    assert conf.port == 9


def test_a_templates_placeholders_are_unknown_and_not_faults():
    conf = read("{% if big %}\nmax_connections = {{ slots }}\nwork_mem = '${WORK_MEM}'")
    assert faults(conf) == []
    assert not conf.server().max_connections.known


@pytest.mark.parametrize(
    "line", ['primary_conninfo = "password=hunter2"', "primary_conninf = 'password=hunter2'", "'hunter2'", SAMPLE]
)
def test_no_password_reaches_the_stack_however_the_line_is_broken(line):
    assert "hunter2" not in repr(to_stack(read(line)))


def test_mangled_files_give_a_server():
    pieces = [*"='\";#\\\t\n\r -.0x9eé\x01", "${A}", "1e999", "9" * 5000, "\ninclude ", " " * 20_000, "'" * 9999, "d"]
    for seed in range(1500):
        chance, text = random.Random(seed), SAMPLE
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 0, 1, 5]) :]
        assert to_stack(read(text, chance.choice([None, 14, 12]))).servers[0].max_connections.value >= 1, seed


def test_a_no_break_space_is_named_and_the_value_that_was_meant_is_used():
    conf = read(SAMPLE.replace("= 200 ", "= 200\N{NO-BREAK SPACE}"))
    [finding] = conf.findings
    assert (finding.line, "no-break space" in finding.message, conf.server().max_connections.value) == (1, True, 200)
