import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgweir.analysis import budgets, cascade, check
from pgweir.analysis.records import PHASES
from pgweir.readers.load import read_stack
from pgweir.report.check_formats import render
from pgweir.stack import AppPool, Database, Pooler, Server, Service, Severity, Stack, User, unknown
from tests.analysis.scenarios import claim_of, found, said, stack_of, timeline

POOLER = '[pgbouncer]; pool_mode = "transaction"; max_client_conn = 900; '


def service(name="a", size=50, more=""):
    return f'; [[service]]; name = "{name}"; pool = {{ kind = "psycopg", min_size = 1, max_size = {size} }}; {more}'


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        (service(size=10, more='replicas = 6; max_replicas = 10; max_surge = "25%"; processes = 2'), (120, 200, 260)),
        (service(more="threads = 4"), (4, 4, 4)),
        (service(size=5, more='load.stages = [{ duration = "1s", replicas = 7 }]'), (5, 35, 35)),
        ("[postgres]; other_connections = 9" + service(), (59, 59, 59)),
        (POOLER + service(size=5, more="max_replicas = 3; max_surge = 2"), (5, 15, 20)),
        (POOLER + "min_pool_size = 8" + service(size=5), (8, 8, 8)),
        (POOLER + "replicas = 2; max_surge = 1; reserve_pool_size = 5" + service(size=500), (50, 50, 75)),
        (POOLER + "reserve_pool_size = 5; reserve_pool_timeout = 0" + service(), (20, 20, 20)),
        (POOLER + "default_pool_size = 0" + service(), (50, 50, 50)),
        (POOLER + "default_pool_size = 0; pairs = 1", (900, 900, 900)),
        (POOLER + service("a") + service("b"), (20, 20, 20)),
        (POOLER + service("a") + service("b", more='user = "b"'), (40, 40, 40)),
        (POOLER + 'databases.app.user = "one"' + service("a") + service("b", more='user = "b"'), (20, 20, 20)),
        (POOLER + "max_db_connections = 30" + service("a") + service("b", more='user = "b"'), (30, 30, 30)),
        (POOLER + "max_user_connections = 25" + service("a") + service("b", more='database = "b"'), (25, 25, 25)),
        (POOLER + "pairs = 4" + service(size=5), (65, 65, 65)),
        (POOLER + "pairs = 9; max_db_connections = 80; databases.app = {}" + service(), (80, 80, 80)),
        (POOLER + 'logins = ["x", "y", "z"]; databases.a = {}; databases.b.user = "x"', (80, 80, 80)),
        (POOLER + "sidecar = true; default_pool_size = 3" + service(more="replicas = 4; max_surge = 1"), (12, 12, 15)),
        (POOLER + 'kind = "pgweir"; pairs = 9', (97, 97, 97)),
        (POOLER + '[[service]]; name = "pool unknown"', (20, 20, 20)),
    ],
)
def test_claim_is_the_most_that_can_reach_the_server(text, claim):
    stack = stack_of(text)
    assert claim_of(stack) == claim
    assert budgets(stack)[0].complete


def test_entries_count_against_the_server_that_each_reaches():
    stack = stack_of(
        '[[postgres]]; name = "a"; [[postgres]]; name = "b"; [pgbouncer]; '
        'databases.x = { server = "a", user = "u" }; databases.y = { server = "b", user = "u", pool_size = 7 }'
    )
    assert {budget.name: budget.claim.steady for budget in budgets(stack)} == {"a": 20, "b": 7}


@given(
    sizes=st.lists(st.integers(0, 3), min_size=6, max_size=6),
    database_caps=st.lists(st.integers(1, 7), min_size=2, max_size=2),
    user_caps=st.lists(st.integers(1, 5), min_size=3, max_size=3),
)
@settings(max_examples=60)
def test_claim_under_both_kinds_of_cap_is_the_best_that_exhaustive_search_finds(sizes, database_caps, user_caps):
    pairs = list(itertools.product(range(2), range(3)))
    pooler = Pooler.of(
        databases=[Database.of(f"d{index}", max_db_connections=cap) for index, cap in enumerate(database_caps)],
        users=[User.of(f"u{index}", max_user_connections=cap) for index, cap in enumerate(user_caps)],
    )
    services = [
        Service.of(f"s{d}{u}", database=f"d{d}", user=f"u{u}", pool=AppPool.of(max_size=size))
        for (d, u), size in zip(pairs, sizes, strict=True)
        if size
    ]
    best = max(
        sum(held)
        for held in itertools.product(*(range(size + 1) for size in sizes))
        if all(sum(held[3 * d : 3 * d + 3]) <= cap for d, cap in enumerate(database_caps))
        and all(held[u] + held[3 + u] <= cap for u, cap in enumerate(user_caps))
    )
    if services:
        assert claim_of(Stack.of(servers=[Server.of()], poolers=[pooler], services=services))[0] == best


def test_claim_is_what_a_real_pgbouncer_opens(make_postgres, make_pgbouncer):
    postgres = make_postgres({}, roles=["alice", "bob"], databases=["app", "other"])
    bouncer = make_pgbouncer(
        postgres,
        {"pool_mode": "transaction", "default_pool_size": 3, "reserve_pool_size": 1, "reserve_pool_timeout": 0.1},
        databases={"app": "max_db_connections=5", "other": "pool_size=1"},
    )
    pairs = list(itertools.product(["alice", "bob"], ["app", "other"]))
    stack = read_stack(bouncer.ini)
    claim = claim_of(stack.replacing(stack.poolers[0].with_(logins=("alice", "bob"))))[0]
    assert claim == 5 + 2 * 2

    clients = [psycopg.connect(bouncer.dsn(*pair), autocommit=True) for pair in pairs for _ in range(6)]
    count = "select count(*) from pg_stat_activity where usename in ('alice', 'bob')"
    with psycopg.connect(postgres.admin_dsn, autocommit=True) as admin, ThreadPoolExecutor(len(clients)) as threads:
        for client in clients:
            threads.submit(client.execute, "select pg_sleep(600)")
        patience = time.monotonic() + 30
        while admin.execute(count).fetchone()[0] < claim and time.monotonic() < patience:
            time.sleep(0.05)
        time.sleep(1)  # Three more ticks, in which a claim that is too low would be passed.
        opened = admin.execute(count).fetchone()[0]
        bouncer.stop()
    assert opened == claim


def test_a_wildcard_gives_a_lower_bound_a_break_even_and_the_line_to_add():
    stack = stack_of("[pgbouncer]")
    (budget,) = budgets(stack)
    assert (budget.claim.steady, budget.complete) == (20, False)
    (finding,) = check(stack).findings
    assert finding.severity is Severity.NOTE
    assert "4 pairs fit, 5 do not" in finding.message
    assert 'pairs = N under [[pgbouncer]] name = "pgbouncer"' in finding.help


def test_more_logins_than_pairs_that_fit_is_a_warning():
    (finding,) = found(stack_of('[pgbouncer]; logins = ["a", "b", "c", "d", "e"]'), "claim-incomplete")
    assert (finding.severity, "5 users can log in" in finding.message) == (Severity.WARNING, True)


def test_every_tenant_is_not_taken_to_use_every_database():
    tenants = [f"t{index}" for index in range(50)]
    pooler = Pooler.of(databases=[Database.of(name) for name in tenants], logins=tuple(tenants))
    (budget,) = budgets(Stack.of(servers=[Server.of()], poolers=[pooler]))
    assert (budget.claim.steady, budget.complete) == (50 * 20, False)


def test_a_services_node_sets_its_peak_against_the_replicas_of_that_stage():
    stages = '[{ duration = "1s", rate = 90 }, { duration = "1s", rate = 100, replicas = 4 }]'
    node = check(stack_of(service(size=10, more=f'work.query_time = "100ms"; load.stages = {stages}'))).nodes[0]
    assert (node.demand, node.limit) == (pytest.approx(10), 40)


def test_a_cap_makes_any_number_of_users_fit():
    (gap,) = budgets(stack_of("[pgbouncer]; max_db_connections = 50; databases.shop = {}"))[0].gaps
    assert gap.break_even == "any number fits, as they are held to 50 connections"


def test_an_unknown_pool_gives_the_largest_size_that_fits():
    (gap,) = budgets(stack_of("[[service]]; replicas = 8" + service("known", size=17)))[0].gaps
    assert gap.break_even == "10 connections fit, 11 do not"


def test_an_unknown_limit_never_makes_an_error():
    stack = stack_of("[pgbouncer]; pairs = 9").with_(servers=[Server.of(max_connections=unknown(100, "no file"))])
    assert not check(stack).failed
    assert "max_connections is not known" in found(stack, "server-slots-exceeded")[0].message
    assert "at least 183" in found(stack, "claim-incomplete")[0].message


def test_a_break_even_says_when_it_rests_on_a_limit_that_is_not_known():
    stack = stack_of("[pgbouncer]").with_(servers=[Server.of(max_connections=unknown(100, "no file"))])
    assert budgets(stack)[0].gaps[0].break_even == "4 pairs fit, 5 do not (at a max_connections of 100)"


def test_a_break_even_of_pairs_is_given_with_and_without_the_surge():
    stack = stack_of("[pgbouncer]; replicas = 2; max_surge = 1; max_db_connections = 30")
    words = said(*found(stack, "claim-incomplete"))
    assert [part in words for part in ("1 pair fits, 2 do not", "otherwise 2 pairs fit", "= 60")] == [True] * 3


def test_the_unknowns_of_one_service_make_one_note():
    stack = stack_of(service(size=5))
    stack = stack.replacing(stack.services[0].with_(replicas=unknown(1, "why"), processes=unknown(1, "why")))
    (finding,) = check(stack).findings
    assert finding.workings == (
        ("processes", "19 processes fit, 20 do not"),
        ("replicas", "19 replicas fit, 20 do not"),
    )


def test_a_loaded_service_that_is_scaled_to_nothing_is_checked_as_one_replica():
    stack = stack_of(service(size=5, more='work.query_time = "1s"; load.rate = 9'))
    assert found(stack.replacing(stack.services[0].with_(replicas=0)), "pool-below-demand")


def test_a_server_with_no_client_is_not_said_to_fit():
    assert not budgets(stack_of("[postgres]"))[0].complete


def test_nothing_is_judged_on_the_way_to_a_server_that_is_not_known():
    stack = stack_of(service())
    stack = stack.replacing(stack.services[0].with_(via=unknown("", "in a secret")))
    assert [layer.judged for layer in check(stack).layers] == [False] * 5
    assert "PostgreSQL sees nothing" not in timeline(stack).verdict


def test_a_poolers_node_tells_its_reserve_from_its_size():
    (_, node, _) = check(stack_of(POOLER + "replicas = 2; reserve_pool_size = 5" + service())).nodes
    assert (node.limit, node.reserve) == (50, 10)


def test_a_service_with_an_unknown_target_is_counted_apart():
    stack = stack_of(service(size=30, more="replicas = 3; max_replicas = 20; max_surge = 1"))
    stack = stack.replacing(stack.services[0].with_(via=unknown("", "in a secret")))
    assert (claim_of(stack), budgets(stack)[0].complete) == ((0, 0, 0), False)
    assert "90, 600 at full scale and 630 during a rollout" in said(*found(stack, "target-unknown"))


def test_services_that_peak_at_different_times_are_not_added():
    def peak(first, second):
        stages = f'[{{ duration = "1s", rate = {first} }}, {{ duration = "1s", rate = {second} }}]'
        return f'work.query_time = "100ms"; load.stages = {stages}'

    stack = stack_of(POOLER + service("a", more=peak(150, 10)) + service("b", more=peak(10, 120)))
    assert budgets(stack)[0].likely_busy == pytest.approx(16)
    assert found(stack, "pool-below-demand") == []


@pytest.mark.parametrize(
    ("text", "binds"),
    [
        (service(), ("a", "max_size")),
        (service(more="replicas = 2"), ("postgres", "max_connections")),
        (POOLER + service(), ("pgbouncer", "default_pool_size")),
        (POOLER + service(size=5), ("a", "max_size")),
        (POOLER + "max_db_connections = 7" + service(), ("pgbouncer", "max_db_connections")),
        (POOLER + service(more="replicas = 20"), ("pgbouncer", "max_client_conn")),
    ],
)
def test_the_limit_that_binds_first_is_named(text, binds):
    binding = check(stack_of(text)).binds
    assert (binding.node, binding.setting) == binds


def some(**choices):
    return st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in choices.items()})


COPIES = {"replicas": [0, 1, 4, unknown(1, "why")], "max_replicas": [4, 30], "max_surge": [1, "25%", unknown(0, "why")]}


@st.composite
def stacks(draw):
    poolers = draw(st.lists(some(
        **COPIES, kind=["pgweir"], version=["1.18", "1.23"], sidecar=[True], pairs=[1, 7, 100_000], logins=[("a", "b")],
        pool_mode=["transaction", "statement", unknown("session", "why")],
        default_pool_size=[0, 1, 500, unknown(1, "why")], min_pool_size=[9],
        reserve_pool_size=[5], reserve_pool_timeout=[0],
        max_client_conn=[0, 5000, unknown(100, "why")], max_db_connections=[3, 900],
        max_user_connections=[4], max_user_client_connections=[2], query_wait_timeout=[0, 1], query_timeout=[1],
        server_lifetime=[0], file_limit=[64], client_idle_timeout=[1], server=[unknown("", "why")],
        databases=[[Database.of("app")], [Database.of("x", user="u"), Database.of("*", pool_size=2)]],
    ), max_size=1))  # fmt: skip
    services = []
    for index in range(draw(st.integers(0, 3))):
        base = Service.of(f"s{index}")
        pool = some(kind=["hikari", "pgx", "none", "django", "database-sql", "sqlalchemy"], max_size=[1, 60])
        work = some(
            query_time=[0.01, 5], other_time=[1], hold=["request"], in_transaction=[True], nested=[True], leak=[0.1],
            transactions=[3], deadline=[1], on_deadline=["disconnect", "continue"], cpu_time=[0.01], statements=[900],
        )  # fmt: skip
        load = st.sampled_from([{}, {"rate": 0}, {"rate": 900}, {"users": 0}, {"users": 70, "think_time": 1}])
        own = some(**COPIES, processes=[3, unknown(1, "why")], threads=[2], user=["a", unknown("", "why")],
                   database=["x", "y"], via=[unknown("", "why"), "postgres"])  # fmt: skip
        parts = {"pool": base.pool.with_(**draw(pool)), "work": base.work.with_(**draw(work))}
        services.append(base.with_(**parts, load=base.load.with_(**draw(load)), **draw(own)))
    server = some(max_connections=[3, 900, unknown(100, "why")], other_connections=[500], cores=[1],
                  role_limits=[{"a": 0, "app": 5}], database_limits=[{"app": 1}], idle_session_timeout=[1])  # fmt: skip
    servers = [Server.of(**settings) for settings in draw(st.lists(server, max_size=1))]
    return Stack.of(servers=servers, poolers=[Pooler.of(**settings) for settings in poolers], services=services)


@given(stacks())
@settings(max_examples=200, deadline=None)
def test_any_stack_gets_five_layers_and_terms_that_add_up(stack):
    report, sizes, exits = cascade(stack)
    assert len(report.layers) == 5
    assert all(render(format, [report], verbose=True) for format in ("text", "json", "markdown"))
    for budget, phase in itertools.product(report.budgets, PHASES):
        assert sum(term.connections for term in budget.terms[phase]) == budget.claim[phase]
        assert budget.claim.steady <= budget.claim.scaled <= budget.claim.rollout
    assert (exits is None) == (sizes is None)
    if sizes:
        claims = [point.claim for point in sizes.points]
        assert claims == sorted(claims)
        if not any(finding.rule == "database-not-listed" for finding in report.findings):
            today = {point.claim for point in sizes.points if point.size == sizes.current}
            assert today <= {budget.claim.rollout for budget in report.budgets}


def test_min_pool_size_opens_servers_beyond_the_clients_that_are_admitted():
    text = '[pgbouncer]; max_client_conn = 5; min_pool_size = 12; [[service]]; replicas = 3; pool.kind = "hikari"'
    assert claim_of(stack_of(text)) == (12, 12, 12)
