"""Each rule fires just beyond its limit, and is silent just inside it."""

from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec import structs

from pgweir.analysis import check, check_all
from pgweir.analysis.rules import RULES
from pgweir.cli import main
from pgweir.stack import Severity, unknown
from tests.analysis.scenarios import found, said, stack_of

POOLER = '[pgbouncer]; pool_mode = "transaction"; '
SERVICE = '; [[service]]; pool.kind = "psycopg"; pool.min_size = 1; '
BUSY = SERVICE + 'pool.max_size = 90; work.query_time = "100ms"; '
TEN = SERVICE + 'pool.max_size = 10; work.query_time = "100ms"; '

# The rule, its severity, a scenario, and what stands at the `?` beyond the limit and inside it.
CASES = [
    ("server-slots-exceeded", "error", SERVICE + "pool.max_size = ?", 98, 97),
    ("server-slots-exceeded", "error", SERVICE + "pool.max_size = 10; replicas = 8; max_surge = ?", 2, 1),
    ("server-slots-exceeded", "error", "[postgres]; reserved_connections = ?" + BUSY, 8, 7),
    ("role-limit-exceeded", "error", "[postgres]; role_limits.app = ?" + TEN, 9, 10),
    ("role-limit-exceeded", "error", "[postgres]; role_limits.u = ?; " + POOLER + 'databases.app.user = "u"', 19, 20),
    ("database-limit-exceeded", "error", "[postgres]; database_limits.app = ?" + TEN, 9, 10),
    (
        "database-limit-exceeded",
        "error",
        '[postgres]; database_limits.a = ?; [pgbouncer]; databases.a = {}; databases.b.dbname = "a"',
        39,
        40,
    ),
    ("pool-unbounded", "warning", '[[service]]; pool.kind = "django"; ?', "", "threads = 8"),
    ("claim-incomplete", "note", "[pgbouncer]; ?", "", "pairs = 2"),
    ("pool-below-demand", "error", POOLER + BUSY + "load.rate = ?", 200, 199),
    ("pool-below-demand", "error", TEN + "replicas = 2; load.rate = ?", 200, 199),
    ("pool-below-demand", "error", POOLER + BUSY + "work.transactions = ?; load.rate = 70", 3, 2),
    ("pool-below-demand", "error", POOLER + "max_db_connections = ?" + BUSY + "load.rate = 100", 10, 11),
    ("pool-below-demand", "warning", TEN + "max_replicas = 2; load.rate = ?", 100, 99),
    ("pool-below-demand", "warning", TEN + "load.users = ?", 11, 10),
    (
        "pool-below-demand",
        "warning",
        POOLER + 'reserve_pool_size = 9; reserve_pool_timeout = "100ms"' + BUSY + "load.rate = ?",
        200,
        199,
    ),
    # Erlang C at 10 servers and a load of 9 is 0.669, so 1% wait 0.1 s x ln(66.9) = 420 ms.
    ("pool-near-demand", "warning", TEN + "load.rate = 90; pool.acquire_timeout = ?", '"415ms"', '"425ms"'),
    ("server-saturated", "error", "[postgres]; cores = 2" + BUSY + 'work.cpu_time = "50ms"; load.rate = ?', 40, 39),
    (
        "pool-below-demand",
        "error",
        '[[service]]; pool.kind = "hikari"; threads = 2; work.query_time = "100ms"; load.rate = ?',
        20,
        19,
    ),
    ("connection-leak", "error", TEN + "work.leak = ?", 0.0001, 0),
    ("nested-acquire", "error", TEN + "work.nested = true; threads = ?", 10, 9),
    ("nested-acquire", "warning", TEN + "load.rate = 1; work.nested = ?", "true", "false"),
    ("connection-held", "note", TEN + 'work.hold = "request"; work.other_time = ?', '"101ms"', '"100ms"'),
    (
        "idle-in-transaction",
        "warning",
        TEN + 'work.hold = "request"; work.in_transaction = true; work.other_time = ?',
        '"101ms"',
        '"100ms"',
    ),
    ("leak-detection-off", "note", '[[service]]; pool.kind = "hikari"; ?', "", 'pool.leak_threshold = "10s"'),
    ("client-cap-exceeded", "error", POOLER + SERVICE + "pool.max_size = ?", 101, 100),
    ("client-cap-exceeded", "error", POOLER + "replicas = 2; max_surge = 1" + TEN + "max_replicas = ?", 21, 20),
    ("client-cap-exceeded", "error", POOLER + "max_db_client_connections = ?" + TEN, 9, 10),
    ("client-cap-exceeded", "error", POOLER + "users.app.max_user_client_connections = ?" + TEN, 9, 10),
    ("file-descriptors-exceeded", "error", POOLER + "file_limit = ?", 131, 132),
    ("file-descriptors-exceeded", "note", POOLER + "max_client_conn = ?", 1025, 1024),
    ("reserve-never-opens", "note", POOLER + "reserve_pool_size = 5" + SERVICE + "pool.max_size = ?", 20, 21),
    ("reserve-never-opens", "note", POOLER + "reserve_pool_size = 5; reserve_pool_timeout = ?", 0, '"1s"'),
    ("reserve-never-opens", "note", POOLER + "reserve_pool_size = 5; max_db_connections = ?", 20, 21),
    ("reserve-never-opens", "note", POOLER + "reserve_pool_size = 5; query_wait_timeout = ?", '"4s"', '"5s"'),
    # 90 clients at 20 servers of 100 ms wait 350 ms.
    (
        "reserve-never-opens",
        "warning",
        POOLER + "reserve_pool_size = 5; reserve_pool_timeout = ?" + BUSY + "load.rate = 210",
        '"360ms"',
        '"340ms"',
    ),
    ("cap-never-binds", "warning", POOLER + "max_db_connections = ?", 21, 20),
    ("cap-never-binds", "note", POOLER + "default_pool_size = 30; max_user_connections = ?" + TEN, 60, 59),
    ("sidecar-pools-nothing", "warning", POOLER + "sidecar = true; default_pool_size = ?" + TEN, 10, 9),
    ("database-not-listed", "error", POOLER + "databases.shop = {}" + TEN + "database = ?", '"Shop"', '"shop"'),
    ("session-pool-starved", "error", "[pgbouncer]" + SERVICE + "pool.max_size = ?", 21, 20),
    ("session-pool-starved", "error", POOLER + "users.app.pool_mode = ?" + BUSY, '"session"', '"transaction"'),
    ("session-pool-starved", "note", '[pgbouncer]; [[service]]; pool.kind = "django"; threads = ?', 21, 20),
    (
        "session-feature-lost",
        "error",
        "[pgbouncer]; pool_mode = ?" + TEN + 'session_features = ["listen"]',
        '"transaction"',
        '"session"',
    ),
    (
        "transaction-block-refused",
        "error",
        "[pgbouncer]; pool_mode = ?" + TEN + "work.transaction_block = true",
        '"statement"',
        '"transaction"',
    ),
    (
        "startup-parameter-refused",
        "error",
        POOLER + "version = ?" + TEN + 'startup_parameters = ["search_path"]',
        '"1.25"',
        '"1.26"',
    ),
    (
        "startup-parameter-dropped",
        "warning",
        POOLER + 'ignore_startup_parameters = ["work_mem", "extra_float_digits"]' + TEN + "startup_parameters = [?]",
        '"work_mem"',
        '"extra_float_digits"',
    ),
    ("startup-parameter-dropped", "note", POOLER + "ignore_startup_parameters = [?]", '"statement_timeout"', '"geqo"'),
    ("prepared-statements-untracked", "error", POOLER + "max_prepared_statements = ?" + TEN, 0, 1),
    (
        "prepared-statements-untracked",
        "error",
        POOLER + 'version = "1.23"' + TEN + "pool.prepared_statements = ?",
        "true",
        "false",
    ),
    ("prepared-statements-untracked", "warning", POOLER + "version = ?", '"1.23"', '"1.24"'),
    ("prepared-cache-too-small", "warning", POOLER + TEN + "work.statements = ?", 201, 200),
    (
        "timeouts-out-of-order",
        "warning",
        "[postgres]; statement_timeout = ?; " + POOLER + 'query_timeout = "5s"',
        '"5s"',
        '"4s"',
    ),
    (
        "timeouts-out-of-order",
        "warning",
        POOLER + "query_wait_timeout = ?" + BUSY + 'work.deadline = "2s"',
        '"3s"',
        '"2s"',
    ),
    ("timeouts-out-of-order", "warning", TEN + 'work.on_deadline = "continue"; work.deadline = ?', '"29s"', '"30s"'),
    (
        "timeouts-out-of-order",
        "warning",
        "[postgres]; statement_timeout = ?" + TEN + 'work.distribution = "constant"',
        '"100ms"',
        '"101ms"',
    ),
    ("timeouts-out-of-order", "note", TEN + "work.deadline = ?", '"460ms"', '"461ms"'),  # 100 ms x ln 100
    (
        "server-slots-exceeded",
        "error",
        '[[service]]; pool.kind = "database-sql"; work.query_time = "100ms"; load.rate = ?',
        971,
        969,
    ),
    ("pool-below-demand", "warning", POOLER + "max_replicas = 2" + BUSY + "load.rate = ?", 200, 199),
    ("setting-unavailable", "warning", POOLER + "default_pool_size = 0; version = ?" + TEN, '"1.23"', '"1.24"'),
    (
        "idle-timeout-mismatch",
        "warning",
        POOLER + 'client_idle_timeout = ?; [[service]]; pool.kind = "node-postgres"',
        '"10s"',
        '"11s"',
    ),
    ("idle-timeout-mismatch", "warning", "[postgres]; idle_session_timeout = ?" + TEN, '"1h"', '"61min"'),
    ("idle-timeout-mismatch", "note", "[postgres]; idle_session_timeout = ?; [pgbouncer]", '"600s"', '"601s"'),
    ("wait-unbounded", "warning", TEN + "pool.acquire_timeout = ?", '"never"', '"1h"'),
    ("wait-unbounded", "note", '[[service]]; pool.kind = "pgx"; ?', "", 'work.deadline = "1s"'),
    ("wait-unbounded", "warning", POOLER + "query_wait_timeout = ?", 0, '"1h"'),
    (
        "abandoned-backends",
        "note",
        "[postgres]; client_connection_check_interval = ?; " + POOLER + 'query_timeout = "5s"',
        0,
        '"1s"',
    ),
    (
        "abandoned-backends",
        "warning",
        "[postgres]; statement_timeout = ?"
        + TEN
        + 'work.deadline = "1s"; work.on_deadline = "disconnect"; load.rate = 9',
        '"1001ms"',
        '"1s"',
    ),
    ("setting-unavailable", "error", POOLER + "max_prepared_statements = 9; version = ?", '"1.20"', '"1.21"'),
    ("setting-unavailable", "error", POOLER + "users.a.pool_size = 9; version = ?", '"1.22"', '"1.23"'),
    ("setting-unavailable", "error", '[postgres]; transaction_timeout = "1s"; version = ?', 16, 17),
    ("setting-ignored", "warning", POOLER + "min_pool_size = ?", 21, 20),
    ("setting-ignored", "warning", POOLER + "max_waiting = 5; kind = ?", '"pgbouncer"', '"pgweir"'),
    ("setting-ignored", "note", POOLER + 'server_reset_query = "RESET ALL"; server_reset_query_always = ?', 0, 1),
    ("setting-overridden", "note", POOLER + "default_pool_size = 5; databases.a = { ? }", "pool_size = 9", ""),
]


@pytest.mark.parametrize(("rule", "severity", "text", "beyond", "inside"), CASES, ids=[case[0] for case in CASES])
def test_rule_fires_just_beyond_its_limit(rule, severity, text, beyond, inside):
    (finding,) = found(stack_of(text.replace("?", str(beyond))), rule)
    assert (finding.severity, finding.file, bool(finding.line), bool(finding.help)) == (
        severity,
        "stack.toml",
        True,
        True,
    )
    assert found(stack_of(text.replace("?", str(inside))), rule) == []


def test_settings_conflict_is_found_in_what_no_scenario_has_refused():
    stack = stack_of(TEN)
    for size, findings in ((11, 1), (10, 0)):
        service = stack.services[0].with_(pool=stack.services[0].pool.with_(min_size=size))
        assert len(found(stack.replacing(service), "settings-conflict")) == findings


def test_target_unknown_is_found_for_a_pooler_too():
    stack = stack_of(POOLER + TEN)
    assert found(stack, "target-unknown") == []
    assert found(stack.replacing(stack.poolers[0].with_(server=unknown("", "in a secret"))), "target-unknown")


@pytest.mark.parametrize(("pooler", "limit"), [("", 97), (POOLER, 100)])
def test_target_unknown_is_a_warning_if_the_only_candidate_has_no_room(pooler, limit):
    def finding(size):
        stack = stack_of(f"{pooler}{SERVICE}pool.max_size = {size}")
        return found(stack.replacing(stack.services[0].with_(via=unknown("", "in a secret"))), "target-unknown")[0]

    assert [finding(size).severity for size in (limit + 1, limit)] == ["warning", "note"]
    assert f"{limit + 1} can reach it, and it admits {limit}" in finding(limit + 1).message


def test_no_rule_rests_on_the_settings_of_a_pooler_whose_file_is_missing():
    stack = stack_of("[pgbouncer]" + BUSY + "replicas = 9; load.rate = 500")
    missing = {"pool_mode": "session", "default_pool_size": 1, "max_client_conn": 100}
    pooler = stack.poolers[0].with_(**{name: unknown(value, "no file") for name, value in missing.items()})
    report = check(stack.replacing(pooler))
    assert [(finding.rule, finding.severity) for finding in report.findings] == [("claim-incomplete", "note")]
    assert [layer.id for layer in report.layers if layer.judged] == ["sizing"]


def test_the_advised_client_cap_is_each_instances_share_of_a_rollout():
    (finding,) = found(stack_of(f"{POOLER}replicas = 2{TEN}replicas = 21; max_surge = 4"), "client-cap-exceeded")
    assert (
        finding.help == "raise max_client_conn to at least 125, for the 250 clients that can connect during a rollout"
    )


def test_every_rule_that_looks_at_the_stack_is_tested_here():
    tested = {case[0] for case in CASES} | {"settings-conflict", "target-unknown"}
    assert tested == {rule.id for rule in RULES.values() if rule.test}


def test_a_stack_that_fits_gets_no_finding():
    text = POOLER + "max_client_conn = 300" + TEN + 'replicas = 6; max_replicas = 12; max_surge = "25%"; load.rate = 90'
    report = check(stack_of(text))
    assert (report.findings, {layer.status for layer in report.layers}) == ([], {"ok"})


def test_the_advised_size_is_enough_and_one_more_is_not():
    text = SERVICE + 'pool.max_size = ?; replicas = 6; max_replicas = 9; max_surge = "25%"'
    assert "set max_size to 8 (12 x 8 = 96)" in said(*found(stack_of(text.replace("?", "20")), "server-slots-exceeded"))
    assert [check(stack_of(text.replace("?", size))).failed for size in "89"] == [False, True]


def named(name, size, replicas):
    return SERVICE + f'name = "{name}"; pool.max_size = {size}; replicas = {replicas}'


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (named("a", 30, 3) + named("b", 10, 2), "set max_size of a to 25 (3 x 25 + 20 = 95)"),
        (
            named("a", 50, 2) + named("b", 30, 3),
            "set max_size of a to 25 and max_size of b to 15 (2 x 25 + 3 x 15 = 95)",
        ),
        ("".join(named(name, 20, 2) for name in "abcde"), "cut every pool to 48% of its size"),
        (named("a", 2, 98), "run fewer pools, to take 99 connections off"),
        (POOLER + "pairs = 1; default_pool_size = 120", "set default_pool_size to 97"),
        ('[[service]]; pool.kind = "django"; replicas = 10; threads = 12', "set threads to 9 (10 x 9 = 90)"),
        ('[[service]]; pool.kind = "sqlalchemy"; replicas = 10', "set pool_size + max_overflow to 9"),
    ],
)
def test_the_advice_names_settings_that_exist_and_sizes_that_fit(text, advice):
    assert advice in said(*found(stack_of(text), "server-slots-exceeded"))


@pytest.mark.parametrize(("pairs", "warned"), [(3, False), (4, True)])
def test_advice_to_raise_a_pool_says_when_the_server_has_no_room(pairs, warned):
    (finding,) = found(stack_of(f"{POOLER}pairs = {pairs}{BUSY}load.rate = 220"), "pool-below-demand")
    assert "raise default_pool_size to 26" in finding.help
    assert ("could then reach 104 of 97" in finding.help) is warned


OVER = SERVICE + "pool.max_size = 98; "


def test_a_finding_is_suppressed_with_its_reason():
    report = check(stack_of(OVER + '[[ignore]]; rule = "server-slots-exceeded"; reason = "one batch at a time"'))
    assert (report.findings, [entry.reason for entry in report.suppressed]) == ([], ["one batch at a time"])


@pytest.mark.parametrize(
    ("ignore", "message"),
    [
        ('rule = "server-slots-exceeded"; subject = "other"', "no server-slots-exceeded finding about other"),
        ('rule = "server-slot-exceeded"', "did you mean server-slots-exceeded?"),
    ],
)
def test_a_suppression_that_matches_nothing_is_reported(ignore, message):
    stack = stack_of(f'{OVER}[[ignore]]; {ignore}; reason = "why"')
    assert check(stack).failed
    assert message in said(*found(stack, "ignore-unused"))


def test_a_suppression_is_not_stale_while_another_environment_needs_it():
    over = stack_of(OVER + '[[ignore]]; rule = "server-slots-exceeded"; reason = "why"')
    fits = structs.replace(over.with_(services=[]), name="dev")
    assert [report.findings for report in check_all([over, fits])] == [[], []]


@pytest.mark.parametrize("rule", RULES.values(), ids=list(RULES))
def test_explain_prints_the_problem_the_fix_and_when_to_ignore_it(rule):
    printed = CliRunner().invoke(main, ["explain", rule.id]).stdout
    heading, _, fix, ignore = printed.split("\n\n")
    assert heading.startswith(f"{Severity(rule.severity)}[{rule.id}]")
    assert (fix[:4], ignore[:9]) == ("Fix:", "Ignore it")


def test_explain_suggests_the_nearest_rule():
    result = CliRunner().invoke(main, ["explain", "pool-below"])
    assert (result.exit_code, "did you mean pool-below-demand?" in result.stderr) == (2, True)


def test_the_reference_page_is_current():
    """To renew it: pgweir explain --format markdown > docs/rules.md"""
    page = Path(__file__).parents[2] / "docs" / "rules.md"
    assert page.read_text() == CliRunner().invoke(main, ["explain", "--format", "markdown"]).stdout
