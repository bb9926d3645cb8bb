"""The scenario format: what it accepts, what it refuses, and that it can be written back."""

import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgweir
from pgweir.readers.scenario import Scenario
from pgweir.readers.scenario_writer import json_schema, to_tables
from pgweir.readers.toml_lines import key_lines
from pgweir.stack import NEVER, UNLIMITED, InputError

FORMAT_1 = Path(__file__).with_name("formats") / "1.toml"
TEXT = FORMAT_1.read_text()


def read(text):
    return Scenario.parse(text, "s.toml").resolve()


def test_a_file_of_format_1_opens_whole():
    stack = pgweir.read_stack(FORMAT_1)
    api, batch = stack.services
    assert [server.usable for server in stack.servers] == [200 - 3 - 5, 97]
    assert stack.poolers[0].rules_of(api).pool_size.value == 25
    assert (api.pool.max_lifetime.value, api.work.cpu_time.value, api.surge(10)) == (NEVER, 0.0015, 3)
    assert (batch.pool.max_size.value, batch.load.think_time.value) == (UNLIMITED, (0.5, 1.5))
    assert stack.target_of(batch).name == "reports"


def test_a_scenario_is_written_back_with_nothing_lost_or_added():
    assert tomllib.loads(pgweir.to_toml(read(TEXT))) == tomllib.loads(TEXT)


def test_the_schema_accepts_a_scenario_and_refuses_an_unknown_key():
    jsonschema.validate(tomllib.loads(TEXT), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"service": [{"pool": {"size": 1}}]}, json_schema())


def test_each_value_knows_its_line_or_whose_default_it_is():
    stack = read("[pgbouncer]\nversion = '1.23'\n\n[[service]]\n[service.pool]\nkind = 'hikari'\nmax_size = 12\n")
    pool = stack.services[0].pool
    assert str(pool.max_size.origin) == "s.toml:7"
    assert (pool.acquire_timeout.value, str(pool.acquire_timeout.origin)) == (30, "HikariCP default")
    cap = stack.poolers[0].max_prepared_statements
    assert (cap.value, str(cap.origin)) == (0, "PgBouncer 1.23 default")


def test_a_pool_with_a_size_but_no_kind_keeps_its_connections():
    stack = read("[service]\npool.max_size = 5\nwork.query_time = '10ms'\nload.rate = 100")
    assert pgweir.simulate(stack).layers[0].opened == 5


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(" = ", "\t=   ").replace("\n", "  \n\n"),
        lambda text: text.replace('"transaction"', '" Transaction "').replace('"45ms"', '"45 MS"'),
        lambda text: text.replace("version = 17", 'version = "17.4"'),
        lambda text: text.replace('"60s"', '"1min"').replace('"1.24"', "1.24"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, change):
    (tmp_path / "s.toml").write_bytes(change(TEXT).encode())
    assert to_tables(pgweir.read_stack(tmp_path / "s.toml")) == to_tables(read(TEXT))


@pytest.mark.parametrize(
    ("text", "line", "key", "cause"),
    [
        ("[postgres]\nmax_conections = 5", 2, "postgres[0].max_conections", "did you mean max_connections?"),
        ("[service]\nmax_size = 5", 2, "service[0].max_size", "it belongs in the pool table"),
        ("[service]\nwork.query_time = 45", 2, "service[0].work.query_time", "a duration with a unit"),
        ("[service]\n\nreplicas = -1", 3, "service[0].replicas", "a whole number from 0"),
        ("[service]\nreplicas = 4\nmax_replicas = 2", 3, "service[0].max_replicas", "2 is below replicas (4)"),
        ("[service.pool]\nmax_size = 2\nmin_size = 3", 3, "service[0].pool.min_size", "3 is above max_size (2)"),
        ("[service.load]\nusers = 1\nrate = 1", 3, "service[0].load.rate", "cannot go with users"),
        ("[service.load]\nrate = nan", 2, "service[0].load.rate", "to 10,000,000, not nan"),
        ("[service]\nvia = 'db'", 2, "service[0].via", "must be one of: postgres"),
        ("[[service]]\nname = 'a'\n[[service]]\nname = 'a'", 4, "service[1].name", "is used twice"),
        ("[pgbouncer]\npool_mode = 'transact'", 2, "pgbouncer[0].pool_mode", "did you mean transaction?"),
        ("[postgres]\nmax_connections = 3", 2, "postgres[0].max_connections", "above the reserved slots"),
        ("[pgbouncer]\nlisten_port = 6432", 2, "pgbouncer[0].listen_port", "no prediction depends on it"),
        ("[service]\ndatabase = 'postgres://app:hunter2@db'", 2, "service[0].database", "not a connection string"),
        ("format = 2", 1, "format", "from 1 to 1"),
        ("\n[postgres\n", 2, "", "is not valid TOML"),
        ("a = " + "[" * 5000, 1, "", "nested more than 32 deep"),
    ],
)
def test_a_mistake_is_refused_with_its_line_key_and_cause(text, line, key, cause):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert (refusal.value.file, refusal.value.line, refusal.value.key) == ("s.toml", line, key)
    assert cause in refusal.value.cause


@pytest.mark.parametrize("line", ["password = 'hunter2'", "replicas = 'postgres://app:hunter2@db'", "via = 'hunter2'"])
def test_a_refusal_never_repeats_what_may_be_a_secret(line):
    with pytest.raises(InputError) as refusal:
        read(f"[service]\n{line}")
    assert "hunter2" not in str(refusal.value)


def test_a_title_may_hold_any_text_but_control_characters():
    assert read('title = "a\\u00a0\\U0001f469\\u200d\\U0001f4bb"').title.value == "a\xa0\U0001f469\u200d\U0001f4bb"
    with pytest.raises(InputError, match="control characters"):
        read('title = "\\u001b[2J"')


def test_tables_that_arrive_as_data_can_name_no_file():
    with pytest.raises(InputError, match="only in a scenario file"):
        pgweir.stack_from_tables({"sources": ["."]})


def test_keys_are_found_past_strings_comments_and_nested_arrays():
    text = 'a = """\n[x]\n"""  # b = 1\n[[t]]\n[[t]]\n"k.1".m = [\n  { n = 1 },\n  { n = 2 },\n]\n[t.u]\nv = 1\n'
    lines = key_lines(text)
    assert [lines["t", 1, "k.1", "m", index, "n"] for index in (0, 1)] == [7, 8]
    assert lines["t", 1, "u", "v"] == 11
    assert not {("x",), ("b",)} & lines.keys()


PIECES = st.sampled_from([*"[]{}=,.'\"\n#\\ -0e", '""', "inf", "true", "99999999999", '"0s"', "1979-05-27", "\0", "é"])


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(TEXT)), st.integers(0, 12), PIECES), min_size=1, max_size=3))
def test_a_damaged_file_is_checked_or_refused_and_never_crashes(edits):
    text = TEXT
    for at, cut, piece in edits:
        text = text[:at] + piece + text[at + cut :]
    try:
        report = pgweir.check(read(text))
    except InputError as refusal:
        assert refusal.file == "s.toml"  # noqa: PT017 (Either outcome is right.)
    else:
        assert report.servers
