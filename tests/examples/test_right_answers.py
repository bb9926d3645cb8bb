"""What `check` must say about each example. The figures are worked out by hand from the scenarios."""

import pytest

from pgweir import examples
from pgweir.analysis import check
from pgweir.readers.load import read_stack
from pgweir.stack import Server, Severity, unknown
from tests.analysis.scenarios import claim_of, found, said, sweep, timeline

ANSWERS = {
    "fare-service": ((50, 50, 50), 97, "pool-below-demand", ["needs 45 connections", "which has 40"]),
    "fare-service-before": ((30, 150, 150), 97, "server-slots-exceeded", ["15 x 6 = 90", "SUPERUSER attribute"]),
    "fare-service-six-pods": (
        (72, 144, 180),
        97,
        "server-slots-exceeded",
        ["144 connections", "at full scale", "the load needs 7.5"],
    ),
    "three-modes": ((10, 10, 10), 97, "transaction-block-refused", ["transaction blocks not allowed"]),
    "migration-lock": ((6, 6, 6), 97, "session-feature-lost", ["stays on a pooled one", "(DISCARD ALL) is not run"]),
    "two-hundred-handlers": ((3, 3, 3), 97, "pool-below-demand", ["1,000/s x 3 ms = 3 busy", "to 6"]),
    "raising-pool-size": ((60, 60, 60), 97, "pool-below-demand", ["22.4 connections"]),
    "wrong-setting-raised": ((20, 20, 20), 97, "cap-never-binds", ["20 per (database, user) pair", "beyond 4 users"]),
    "nested-acquire": ((10, 10, 10), 97, "nested-acquire", ["10 callers would need 11"]),
    "unread-result": ((10, 10, 10), 97, "connection-leak", ["after about 10 calls", "larger pool only delays"]),
    "session-handlers": ((20, 20, 20), 97, "session-pool-starved", ["200 pooled clients", "whatever the load"]),
    "session-behind-pools": ((350, 350, 350), 97, "server-slots-exceeded", ["turns errors into waits"]),
    "held-through-stream": ((30, 30, 30), 97, "connection-held", ["30 / 90 s = 0.333/s", "give the connection back"]),
    "idle-in-transaction": ((159, 159, 159), 997, "idle-in-transaction", ["idle_in_transaction_session_timeout"]),
    "prepared-statements": ((10, 10, 10), 97, "prepared-statements-untracked", ["does not exist", "already exists"]),
    "prepared-old-pgbouncer": ((10, 10, 10), 97, "prepared-statements-untracked", ["upgrade", "cache_size=0"]),
    "prepared-cache": ((12, 12, 12), 97, "prepared-cache-too-small", ["200 of 500"]),
    "five-users": ((100, 100, 100), 97, "server-slots-exceeded", ["5 x 20 = 100", "= 97"]),
    "two-queues": ((2, 2, 2), 97, "pool-below-demand", ["needs 10 connections"]),
    "pools-per-pair": (
        (2700, 2700, 2700),
        397,
        "server-slots-exceeded",
        ["9 x 300 = 2,700", "to 44", "800, which does not save it"],
    ),
    "pooler-rollout": ((450, 450, 525), 497, "server-slots-exceeded", ["525 connections", "during a rollout"]),
    "autoscaling": ((40, 100, 100), 97, "server-slots-exceeded", ["to 19"]),
    "hidden-migration-pool": ((51, 51, 102), 76, "server-slots-exceeded", ["102 connections", "= 42", "= 60"]),
    "workers-per-pod": ((180, 180, 180), 97, "server-slots-exceeded", ["4 processes"]),
    "file-descriptors": (
        (1500, 1500, 1500),
        1997,
        "file-descriptors-exceeded",
        ["16,512", "1,024", "about 1,012 clients and servers"],
    ),
    "idle-timeout": ((20, 20, 20), 97, "idle-timeout-mismatch", ["below 60 s"]),
    "retry-storm": ((20, 20, 20), 381, "abandoned-backends", ["client_connection_check_interval"]),
}


def with_pooler(stack, **settings):
    return stack.replacing(stack.poolers[0].with_(**settings))


def with_service(stack, **settings):
    return stack.replacing(stack.services[0].with_(**settings))


def layer(stack, id):
    return next(layer for layer in check(stack).layers if layer.id == id)


def figures(stack, id):
    return {figure.key: figure.value for figure in layer(stack, id).figures}


@pytest.mark.parametrize("name", [example.name for example in examples.catalog()])
def test_example_gets_its_right_answer(name):
    claim, usable, rule, words = ANSWERS[name]
    stack = examples.load(name)
    (finding,) = found(stack, rule)
    assert (claim_of(stack), stack.servers[0].usable) == (claim, usable)
    assert finding.severity is not Severity.NOTE
    assert [word for word in words if word not in said(finding)] == []


@pytest.mark.parametrize(
    ("mode", "moment"),
    [("session", "client disconnects"), ("transaction", "end of each transaction"), ("statement", "each statement")],
)
def test_each_mode_releases_a_server_at_its_own_moment(mode, moment):
    assert moment in layer(with_pooler(examples.load("three-modes"), pool_mode=mode), "modes").verdict


def test_sizing_shows_the_mean_beside_the_size_that_meets_the_waiting_goal():
    sizing = figures(examples.load("two-hundred-handlers"), "sizing")
    assert (sizing["demand"], sizing["enough"]) == (pytest.approx(3), 6)


def test_pool_size_moves_capacity_claim_and_the_gap_between_recycles():
    stack = examples.load("raising-pool-size")
    small, large = (
        next(point for point in sweep(with_pooler(stack, default_pool_size=size)).points if point.size == size)
        for size in (20, 40)
    )
    assert (small.capacity_per_s, small.claim, small.recycle_gap_s) == (pytest.approx(500), 60, 180)
    assert (large.capacity_per_s, large.claim, large.recycle_gap_s) == (pytest.approx(1000), 120, 90)
    assert large.reconnects_per_h < 40  # Only the servers that the load keeps open are recycled.
    assert sweep(stack).feasible[1] == 97 // 3


def test_two_hundred_sessions_need_two_hundred_servers_and_half_are_refused_first():
    stack = examples.load("session-handlers")
    assert figures(stack, "multiplexing")["session_servers"] == 200
    assert "200 clients can connect to pgbouncer, which admits 100" in said(*found(stack, "client-cap-exceeded"))
    assert check(stack).binds.setting == "max_client_conn"
    assert timeline(stack).exits[0].title == "Client 101 is refused"


@pytest.mark.parametrize(
    ("version", "mode", "cap", "fires"),
    [
        ("1.20", "transaction", None, True),
        ("1.23", "transaction", None, True),
        ("1.21", "transaction", 100, False),
        ("1.24", "transaction", None, False),
        ("1.26", "statement", 0, True),
        ("1.18", "session", None, False),
    ],
)
def test_prepared_statements_are_judged_by_version_mode_and_cap(version, mode, cap, fires):
    stack = examples.load("prepared-old-pgbouncer")
    stack = with_pooler(stack, version=version, pool_mode=mode, max_prepared_statements=cap)
    assert bool(found(stack, "prepared-statements-untracked")) is fires


def test_an_overloaded_pooler_has_three_exits_and_the_database_sees_none():
    exits = {exit.id: exit for exit in timeline(examples.load("two-queues")).exits}
    assert [exits[id].at_s for id in ("acquire", "notice", "reserve", "timeout")] == [None, 6, None, 120]
    assert exits["timeout"].reached
    assert "FATAL 08P01 query_wait_timeout" in exits["timeout"].application
    assert {exit.database for exit in exits.values()} == {"nothing"}


def test_hikari_hides_the_refusal_of_the_98th_login():
    refusal = timeline(examples.load("fare-service-before")).exits[0]
    assert (refusal.title, "SUPERUSER" in refusal.database) == ("Login 98 is refused", True)
    assert "timed out after 30000ms" in refusal.application
    assert "SUPERUSER" not in refusal.application


def test_six_pods_are_sized_at_9_4_and_fit_a_rollout_without_the_autoscaler():
    stack = examples.load("fare-service-six-pods")
    assert any("9.4 for 80% utilisation" in text for _, text in layer(stack, "sizing").workings)
    assert claim_of(with_service(stack, max_replicas=None, load=None)) == (72, 72, 96)


def test_the_fare_service_reserve_never_opens():
    stack = with_service(examples.load("fare-service"), max_replicas=None, max_surge=None)
    assert "only 72 clients" in said(*found(stack, "reserve-never-opens"))
    assert not next(exit for exit in timeline(stack).exits if exit.id == "reserve").reached


def test_the_teams_ini_is_refused_by_line_and_then_read_as_meant():
    path = next(path for path in examples.files("fare-service") if path.suffix == ".ini")
    stack = read_stack(path)
    (finding,) = found(stack, "config-rejected")
    assert path.read_text().splitlines()[finding.line - 1].startswith("pool_mode = transaction   #")
    assert "In transaction mode" in layer(stack, "modes").verdict
    assert claim_of(stack) == (50, 50, 50)


def test_a_smaller_reserve_lets_the_seventh_pooler_fit():
    stack = with_pooler(examples.load("pooler-rollout"), reserve_pool_size=20)
    assert (claim_of(stack)[2], check(stack).failed) == (490, False)


@pytest.mark.parametrize(("workers", "claim"), [(5, 225), (16, 720)])
def test_every_worker_has_its_own_pool(workers, claim):
    assert claim_of(with_service(examples.load("workers-per-pod"), processes=workers))[0] == claim


def test_an_unknown_worker_count_is_not_taken_for_one():
    report = check(with_service(examples.load("workers-per-pod"), processes=unknown(1, "no worker count"), load=None))
    assert not report.servers[0].complete
    assert report.servers[0].gaps[0].break_even == "2 processes fit, 3 do not"


def test_counting_the_main_pool_alone_gives_a_false_pass():
    stack = examples.load("hidden-migration-pool")
    alone = stack.with_(services=stack.services[:1])
    assert (claim_of(alone)[2], check(alone).failed) == (42, False)


def test_an_idle_timeout_is_not_set_against_the_servers_lifetime_and_a_set_does_not_follow_its_client():
    stack = with_service(with_pooler(examples.load("idle-timeout"), server_lifetime=30), session_features=("set",))
    assert "server_lifetime" not in " ".join(map(said, check(stack).findings))
    assert "passes to other clients" in said(*found(stack, "session-feature-lost"))


def test_the_proposed_fix_for_streams_is_over_the_limit():
    stack = examples.load("held-through-stream")
    stack = with_service(stack, pool=stack.services[0].pool.with_(max_size=120))
    assert "120 connections can reach postgres, which admits 97" in said(*found(stack, "server-slots-exceeded"))


@pytest.mark.parametrize("name", ["unread-result", "fare-service-before", "idle-in-transaction", "nested-acquire"])
def test_a_fault_in_the_code_is_never_answered_with_a_larger_pool(name):
    stack = examples.load(name).with_(servers=[Server.of(max_connections=1000)])
    assert [finding.help for finding in check(stack).findings if "raise" in finding.help] == []
