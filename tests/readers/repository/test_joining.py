"""Which files belong together, which are alternatives, and what a scenario adds to them."""

import json
from pathlib import Path

import pytest

from pgweir.analysis import check
from pgweir.stack import Basis, InputError
from tests.readers.repository.samples import (
    app,
    autoscaler,
    claim,
    compose,
    container,
    ini,
    notes,
    postgres,
    spring,
    workload,
)

CONF = "max_connections = 200\n"


@pytest.mark.parametrize(
    ("config", "image"),
    [
        ("fares/application.yml", "acme/fares:1"),
        ("application.yml", "registry.example.com/rides:1"),
        ("config/application.yml", "rides"),
        ("src/main/resources/application.yml", "rides"),
        ("services/fare-service/src/main/resources/application.yml", "acme/fare:1"),
    ],
)
@pytest.mark.parametrize("named", [False, True])
def test_a_deployment_its_application_and_a_loose_conf_are_one_stack(stack, config, image, named):
    files = {
        config: spring(10, "db.internal"),
        "deploy/app.yaml": workload("fares", container("main", image)),
        "deploy/hpa.yaml": autoscaler("fares", 3, 15),
        "db/postgresql.conf": CONF,
    }
    found = stack(files, *(files if named else ()))
    assert (found.servers[0].usable, claim(found)) == (197, (30, 150, 190))


@pytest.mark.parametrize("named", [False, True])
def test_a_loose_ini_stands_between_them_if_the_address_says_so(stack, named):
    files = {
        "application.yml": spring(10, "pgbouncer:6432"),
        "app.yaml": workload("fares", replicas=6),
        "pgbouncer.ini": ini(25, "10.0.0.5"),
        "postgresql.conf": CONF,
    }
    found = stack(files, *(files if named else ()))
    assert (found.servers[0].usable, claim(found)) == (197, (25, 25, 25))


def test_an_application_that_goes_past_a_loose_pooler_is_counted_at_the_server(stack):
    found = stack({"application.yml": spring(10), "pgbouncer.ini": ini(25), "postgresql.conf": CONF})
    assert found.services[0].via.value == found.poolers[0].server.value == found.servers[0].name


def test_a_loose_conf_does_not_describe_a_managed_server(stacks):
    found = stacks({"api.yaml": app(url="postgres://x.eu-west-1.rds.amazonaws.com/x"), "postgresql.conf": CONF})
    assert (found[0].servers[0].provider.value, found[0].servers[0].max_connections.known) == ("rds", False)


def test_each_workload_runs_the_project_of_its_name(stack):
    found = stack(
        {
            "k8s/all.yaml": workload("orders") + workload("pay") + workload("nightly", container("job", "acme/orders")),
            "orders-service/application.yml": spring(10),
            "second/application.yml": spring(3) + "  application:\n    name: pay\n",
        }
    )
    assert {one.name: one.pool.max_size.value for one in found.services} == {"orders": 10, "pay": 3, "nightly": 10}


def test_a_well_known_product_is_not_taken_to_run_the_repositorys_code(stacks):
    sso = container("sso", "quay.io/keycloak/keycloak", env={"KC_DB_URL": "jdbc:postgresql://postgres/sso"})
    found = stacks({"sso.yaml": workload("sso", sso), "application.yml": spring(10)})
    assert not found[0].services[0].pool.max_size.known


@pytest.mark.parametrize(
    ("production", "other"),
    [
        ("k8s/prod/api.yaml", "k8s/dev/api.yaml"),
        ("k8s/api-production.yaml", "k8s/api-staging.yaml"),
        ("k8s/api.yaml", "k8s-local/api.yaml"),
        ("k8s/api.yaml", "other/cluster/api.yaml"),
    ],
)
def test_environments_are_never_added_together(stacks, production, other):
    found = stacks({production: app(replicas=8) + postgres(), other: app(replicas=2) + postgres()})
    assert [claim(one)[0] for one in found] == [80, 20]


@pytest.mark.parametrize("paths", [("k8s/dev", "k8s/prod"), ("k8s/dev/a.yaml", "k8s/prod/a.yaml", "k8s/prod/b.yaml")])
def test_environments_that_are_named_together_stay_apart(stacks, paths):
    files = {"k8s/dev/a.yaml": app(pool=2), "k8s/prod/a.yaml": app(pool=8), "k8s/prod/b.yaml": autoscaler("api", 3, 4)}
    assert [(one.name, claim(one)[0]) for one in stacks(files, *paths)] == [("prod", 24), ("dev", 2)]


def test_a_named_file_that_says_nothing_is_listed(stack):
    found = stack({"api.yaml": app(), "notes.yaml": "a: 1"}, "api.yaml", "notes.yaml")
    assert notes(found, "skipped") == {"notes.yaml says nothing about PostgreSQL connections"}


def test_environments_share_what_names_none(stacks):
    found = stacks({"k8s/db.yaml": postgres(50), "k8s/prod/a.yaml": app(pool=8), "k8s/dev/a.yaml": app(pool=2)})
    assert [(one.servers[0].usable, claim(one)[0]) for one in found] == [(47, 8), (47, 2)]


def test_a_manifest_without_a_namespace_is_an_alternative_to_its_namesake_in_one(stacks):
    found = stacks({"live/api.yaml": app(replicas=8, namespace="shop"), "quickstart/api.yaml": app()})
    assert [claim(one)[0] for one in found] == [80, 10]


def test_kubernetes_and_compose_are_alternatives_with_names_of_their_own(stacks):
    local = compose(api={"build": "."}, postgres={"image": "postgres"})
    found = stacks({"k8s/a.yaml": workload("api", replicas=4), "compose.yaml": local, "application.yml": spring(10)})
    assert [(one.name, claim(one)[0]) for one in found] == [("k8s/a.yaml", 40), ("compose.yaml", 10)]


def test_two_loose_copies_of_a_pooler_are_alternatives_and_a_backup_is_neither(stacks):
    found = stacks({"a/pgbouncer.ini": ini(5), "b/pgbouncer.ini": ini(6), "b/pgbouncer.ini.bak": ini(7)})
    assert [claim(one)[0] for one in found] == [5, 6]


def test_a_developers_plain_server_is_not_reported_beside_a_deployment(stack):
    assert stack({"k8s/api.yaml": app(), "compose.yaml": compose(db={"image": "postgres:17"})}).services


def test_ignored_files_dependencies_and_tests_are_not_read(stack):
    found = stack(
        {
            ".gitignore": "/generated/\n*.local.yaml\n",
            "k8s/.gitignore": "!kept.local.yaml\n",
            "k8s/kept.local.yaml": app("kept"),
            "mine.local.yaml": app("mine"),
            "generated/a.yaml": app("generated"),
            "node_modules/x/a.yaml": app("dependency"),
            "tests/a.yaml": app("fixture"),
        }
    )
    assert [one.name for one in found.services] == ["kept"]
    assert notes(found, "assumed") == {". tests, examples and documentation are not deployed: tests"}


def test_examples_are_read_if_there_is_nothing_else(service):
    assert service({"examples/api.yaml": app()}).name == "api"


def test_a_folder_with_nothing_about_postgresql_is_unusable_input(write, pgweir):
    write({"web.yaml": workload("web", container("web", "nginx"))})
    result = pgweir("check")
    assert result.exit_code == 2
    assert "nothing about PostgreSQL" in result.stderr


def test_verbose_lists_what_was_read_skipped_and_assumed(write, pgweir):
    chart = {"chart/Chart.yaml": "name: x", "chart/values.yaml": "database: x"}
    write(chart | {"api.yaml": workload("api"), "application.yml": spring(10)})
    listing = " ".join(pgweir("check", "--verbose").stdout.split())
    assert all(words in listing for words in ("application.yml", "helm template chart", "api runs the code in"))


def test_a_scenario_adds_to_its_sources_by_name(stack):
    scenario = 'sources = ["k8s"]\n[postgres]\nmax_connections = 60\n[[service]]\nname = "api"\nmax_replicas = 4\n'
    found = stack({"pgweir.toml": scenario, "k8s/api.yaml": app(), "elsewhere/worker.yaml": app("worker")})
    assert (found.servers[0].usable, claim(found)) == (57, (10, 40, 50))


def test_a_scenario_chooses_an_environment_by_any_word_for_it(stack):
    files = {"production/a.yaml": app(pool=8), "dev/a.yaml": app(pool=2)}
    assert claim(stack(files | {"pgweir.toml": 'environment = "development"'}))[0] == 2
    with pytest.raises(InputError, match="expected one of"):
        stack({"pgweir.toml": 'environment = "staging"'})


@pytest.mark.parametrize(
    ("provider", "plan", "usable"),
    [
        ("rds", "db.m6g.large", 8 * 2**30 // 9531392 - 9),
        ("aurora", "db.r6g.large", 1722 - 5),
        ("aurora", "8ACU", 1669 - 5),
        ("Cloud SQL", "db-custom-2-7680", 400 - 3),
        ("cloud-sql", "db-f1-micro", 25 - 3),
        ("azure", "B1ms", 35),
        ("supabase", "Small", 90 - 3),
        ("neon", "0.25CU", 104 - 7),
    ],
)
def test_a_managed_server_is_an_estimate_by_its_plan(stack, provider, plan, usable):
    (server,) = stack({"s.toml": f'[postgres]\nprovider = "{provider}"\nplan = "{plan}"'}, "s.toml").servers
    assert (server.usable, server.max_connections.origin.basis) == (usable, Basis.ESTIMATE)


def test_a_managed_pooler_has_its_providers_settings_unless_they_are_given(stack):
    scenario = '[postgres]\nprovider = "neon"\nplan = "1CU"\n[pgbouncer]\nprovider = "neon"\nmax_client_conn = 50'
    (pooler,) = stack({"s.toml": scenario}, "s.toml").poolers
    assert (pooler.default_pool_size.value, pooler.max_client_conn.value) == (int(0.9 * 419), 50)


@pytest.mark.parametrize("table", ['provider = "rdss"', 'provider = "rds"\nplan = "huge"'])
def test_an_unknown_provider_or_plan_is_refused_at_its_line(stack, table):
    with pytest.raises(InputError, match=r"s\.toml:[23]: .*expected"):
        stack({"s.toml": f"[postgres]\n{table}"}, "s.toml")


@pytest.mark.parametrize(
    "files",
    [
        {"application.yml": spring(10), "application-prod.yml": spring(20)},
        {"pgbouncer.ini": ini()},
        {"api.yaml": app('odd "name"', url={"valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}})},
        {"api.yaml": app() + postgres()},
    ],
)
def test_init_changes_no_result_until_a_gap_is_filled(write, pgweir, files):
    write(files)
    before = json.loads(pgweir("check", "--format", "json").stdout)
    assert pgweir("init").exit_code == 0
    after = json.loads(pgweir("check", "--format", "json").stdout)
    assert (after["servers"], after["findings"]) == (before["servers"], before["findings"])


def test_filling_in_the_gaps_that_init_lists_completes_the_budget(write, pgweir, stack):
    write({"application.yml": spring(10)})
    pgweir("init")
    text = Path("pgweir.toml").read_text()
    assert "9 replicas fit, 10 do not" in " ".join(text.replace("#", "").split())
    text = text.replace("# replicas = N", "replicas = 6").replace("# max_connections = N", "max_connections = 50")
    (budget,) = check(stack({"pgweir.toml": text})).servers
    assert (budget.usable, budget.claim.steady, budget.complete) == (47, 60, True)


def test_init_can_choose_an_environment_and_overwrites_nothing(write, pgweir):
    write({"prod/a.yaml": app(pool=8), "dev/a.yaml": app(pool=2)})
    assert pgweir("init", "--environment", "dev").exit_code == 0
    assert pgweir("init").exit_code == 2
    assert 'environment = "dev"' in Path("pgweir.toml").read_text().splitlines()
