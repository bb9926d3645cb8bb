from pathlib import Path

import pytest

from pgweir.stack import Basis
from tests.readers.repository.samples import URL, claim, compose, ini, messages, notes, spring

POSTGRES = {"image": "postgres:17"}


def api(pool="10", url=URL, **more):
    return {"image": "acme/api", "environment": {"DATABASE_URL": url, "DB_POOL_SIZE": pool, "WORKERS": 1}, **more}


@pytest.mark.parametrize(
    "settings",
    [
        {"command": "postgres -c max_connections=200"},
        {"command": "-c shared_buffers=1GB\n-c max_connections=200"},
        {"command": ["postgres", "-c", "max_connections=50", "-c", "max_connections=200"]},
        {"command": ["-c max_connections=200"]},
        {"command": "postgres --max-connections=200"},
        {"command": "postgres -N 200"},
        {"command": "postgres -c 'max_connections=${SLOTS:-200}'"},
        {"command": ["bash", "-c", "chmod 600 /key && exec docker-entrypoint.sh postgres -c max_connections=200"]},
        {"command": "postgres -c config_file=/etc/pg.conf", "volumes": ["./conf/tuned.conf:/etc/pg.conf:ro"]},
        {"command": "postgres -c config_file=/etc/pg/tuned.conf", "volumes": ["./conf:/etc/pg"]},
        {"volumes": ["./init.sql:/docker-entrypoint-initdb.d/init.sql"]},
        {"environment": {"POSTGRES_INITDB_ARGS": "-c max_connections=200"}},
        {"image": "bitnami/postgresql:17", "environment": ["POSTGRESQL_MAX_CONNECTIONS=200"]},
    ],
)
def test_each_way_to_set_max_connections_is_read(stack, settings):
    found = stack(
        {
            "compose.yaml": compose(db=POSTGRES | settings),
            "conf/tuned.conf": "max_connections = 200\n",
            "init.sql": "ALTER SYSTEM SET max_connections = 200;\n",
        }
    )
    assert (found.servers[0].usable, found.servers[0].version.value) == (197, 17)


@pytest.mark.parametrize(
    "settings",
    [{"environment": {"POSTGRES_MAX_CONNECTIONS": 200}}, {"volumes": ["./postgresql.conf:/etc/postgresql.conf"]}],
)
def test_what_the_postgres_image_does_not_read_is_reported(stack, write, settings):
    write({"postgresql.conf": "max_connections = 200\n"} if "volumes" in settings else {})
    found = stack({"compose.yaml": compose(db=POSTGRES | settings)})
    assert found.servers[0].usable == 97
    assert "max_connections is 100" in messages(found, "setting-ignored")[0]


@pytest.mark.parametrize(
    ("image", "port", "env"),
    [
        ("edoburu/pgbouncer", 5432, {"DB_HOST": "db", "POOL_MODE": "transaction", "DEFAULT_POOL_SIZE": 7}),
        ("edoburu/pgbouncer", 5432, {"DATABASE_URL": "postgres://u:p@db/rides", "DEFAULT_POOL_SIZE": 7}),
        (
            "bitnami/pgbouncer",
            6432,
            {"POSTGRESQL_HOST": "db", "PGBOUNCER_DATABASE": "rides", "PGBOUNCER_DEFAULT_POOL_SIZE": 7},
        ),
        ("pgbouncer/pgbouncer", 6432, {"DATABASES_HOST": "db", "PGBOUNCER_DEFAULT_POOL_SIZE": 7}),
    ],
)
def test_the_common_pgbouncer_images_are_configured_by_their_variables(stack, image, port, env):
    services = {"api": api(url=f"postgres://app@pool:{port}/rides"), "pool": {"image": image, "environment": env}}
    assert claim(stack({"compose.yaml": compose(db=POSTGRES, **services)})) == (7, 7, 7)


def test_variables_meant_for_another_image_change_nothing(stack):
    pool = {"image": "bitnami/pgbouncer", "environment": {"POSTGRESQL_HOST": "db", "DEFAULT_POOL_SIZE": 50}}
    found = stack({"compose.yaml": compose(db=POSTGRES, pool=pool)})
    assert found.poolers[0].default_pool_size.value == 20
    assert messages(found, "setting-ignored") == ["bitnami/pgbouncer does not read DEFAULT_POOL_SIZE"]


def test_a_mounted_ini_replaces_the_variables(stack):
    pool = {
        "image": "edoburu/pgbouncer",
        "environment": {"DEFAULT_POOL_SIZE": 50},
        "volumes": ["./pgbouncer.ini:/etc/pgbouncer/pgbouncer.ini"],
        "ulimits": {"nofile": {"soft": 4096, "hard": 8192}},
    }
    found = stack({"compose.yaml": compose(postgres=POSTGRES, pool=pool), "pgbouncer.ini": ini(8)})
    assert (found.poolers[0].default_pool_size.value, found.poolers[0].file_limit.value) == (8, 4096)
    assert messages(found, "setting-ignored")


def test_an_ini_that_is_built_into_the_image_and_filled_in_at_start_is_read(stack):
    found = stack(
        {
            "compose.yaml": compose(postgres=POSTGRES, pgbouncer={"build": "pool", "environment": {"SIZE": 9}}),
            "pool/Dockerfile": "FROM alpine\nCOPY pgbouncer.ini.template /etc/\nCMD pgbouncer /etc/pgbouncer.ini\n",
            "pool/pgbouncer.ini.template": ini("${SIZE}"),
        }
    )
    assert found.poolers[0].default_pool_size.value == 9


@pytest.mark.parametrize(
    ("written", "dotenv", "size"),
    [
        ("${POOL}", "POOL=4", 4),
        ("$POOL", 'export POOL="4" # four', 4),
        ("${POOL:-6}", "", 6),
        ("${POOL:-6}", "POOL=", 6),
        ("${POOL:-${OTHER:-8}}", "", 8),
        ("${POOL:?is needed}", "BASE=3\nPOOL=${BASE}0", 30),
        ("${POOL:+5}", "POOL=x", 5),
        ("${POOL}", "", None),
    ],
)
def test_interpolation_follows_compose(service, written, dotenv, size):
    found = service({"compose.yaml": compose(api=api(written)), ".env": dotenv}).pool.max_size
    assert (found.value if found.known else None) == size


def test_the_variables_of_the_shell_that_runs_pgweir_are_not_used(service, monkeypatch):
    monkeypatch.setenv("POOL", "99")
    assert service({"compose.yaml": compose(api=api("${POOL:-6}"))}).pool.max_size.value == 6


@pytest.mark.parametrize("sample", [".env.example", ".env.dist", "env.sample"])
def test_a_sample_stands_in_for_a_missing_env_file_as_an_assumption(service, sample):
    found = service(
        {
            "compose.yaml": compose(api={"image": "acme/api", "env_file": ".env"}),
            sample: "DB_HOST=db\nDB_PORT=5432\nDB_USER=CHANGE_ME\nDB_POOL_SIZE=12\n",
        }
    )
    assert (found.pool.max_size.value, found.pool.max_size.origin.basis) == (12, Basis.ASSUMED)
    assert not found.user.known


def test_anchors_extends_and_includes_are_followed(stack):
    found = stack(
        {
            "compose.yaml": f"""
            include: [infra/db.yaml]
            x-env: &env {{DATABASE_URL: "{URL}", WORKERS: 1, DB_POOL_SIZE: 10}}
            services:
              api: {{image: acme/api, environment: *env, deploy: {{replicas: 3}}}}
              worker: {{extends: api, environment: {{<<: *env, DB_POOL_SIZE: 2}}}}
        """,
            "infra/db.yaml": compose(postgres=POSTGRES),
        }
    )
    assert claim(found) == (36, 36, 36)


def test_an_override_is_merged_and_a_production_file_is_an_alternative(stacks):
    found = stacks(
        {
            "compose.yaml": compose(api=api(), postgres=POSTGRES),
            "compose.override.yaml": compose(api={"environment": ["DB_POOL_SIZE=2"]}),
            "compose.prod.yaml": compose(api={"deploy": {"replicas": 4, "update_config": {"order": "start-first"}}}),
        }
    )
    assert [(one.name, claim(one)) for one in found] == [
        ("compose.prod.yaml", (40, 40, 50)),
        ("compose.yaml", (2, 2, 2)),
    ]


def test_a_file_is_joined_to_the_sibling_that_has_what_it_depends_on(stack):
    found = stack({"apps.yml": compose(api=api(depends_on=["postgres"])), "infra.yml": compose(postgres=POSTGRES)})
    assert found.servers[0].max_connections.known


def test_profiles_are_not_added_together(stacks):
    services = {"small": api("5", profiles=["a"]), "large": api("50", profiles=["b"]), "postgres": POSTGRES}
    assert [claim(one)[0] for one in stacks({"compose.yaml": compose(**services)})] == [5, 50]


@pytest.mark.parametrize(
    ("host", "server", "client"),
    [
        ("main", {"container_name": "main"}, {}),
        ("main", {"networks": {"back": {"aliases": ["main"]}}}, {}),
        ("172.20.0.5", {"networks": {"back": {"ipv4_address": "172.20.0.5"}}}, {}),
        ("main", {}, {"links": ["db:main"]}),
        ("localhost", {"network_mode": "host"}, {"network_mode": "host"}),
        ("localhost", {}, {"network_mode": "service:db"}),
        ("localhost:15432", {"ports": ["15432:5432"]}, {"network_mode": "host"}),
        ("host.docker.internal:15432", {"ports": ["127.0.0.1:15432:5432"]}, {}),
    ],
)
def test_each_name_for_a_service_leads_to_it(service, host, server, client):
    services = {"other": POSTGRES, "db": POSTGRES | server, "api": api(url=f"postgres://{host}/x", **client)}
    assert service({"compose.yaml": compose(**services)}).via.value == "db"


def test_an_application_on_the_host_connects_through_a_published_port(stack):
    tool = {"image": "axllent/mailcatcher"}
    found = stack(
        {
            "compose.yaml": compose(db=POSTGRES | {"ports": ["5433:5432"]}, mail=tool),
            "src/main/resources/application.yml": spring(12, "localhost:5433"),
        }
    )
    (application,) = found.services
    assert (application.via.value, application.replicas.known) == ("db", False)


def test_a_proxy_that_is_built_beside_the_code_does_not_run_it(stack):
    found = stack(
        {
            "compose.yaml": compose(lb={"build": "lb"}, api={"build": "."}, postgres=POSTGRES),
            "lb/Dockerfile": "FROM debian\nCOPY lb.conf /etc/\n",
            "lb/lb.conf": "",
            "pom.xml": "",
            "src/main/resources/application.yml": spring(12),
        }
    )
    assert [one.name for one in found.services] == ["api"]


def test_what_must_finish_before_the_rest_start_is_not_counted(stack):
    waits = {"depends_on": {"prepare": {"condition": "service_completed_successfully"}}}
    assert claim(stack({"compose.yaml": compose(prepare=api(), api=api(**waits), postgres=POSTGRES)})) == (10, 10, 10)


def test_a_backup_on_the_postgres_image_is_neither_server_nor_pool(stack):
    backup = POSTGRES | {"command": "pg_dump rides", "environment": {"PGHOST": "postgres"}}
    found = stack({"compose.yaml": compose(postgres=POSTGRES, dump=backup)})
    assert (len(found.servers), found.services) == (1, ())
    assert notes(found, "assumed") == {"compose.yaml dump keeps no pool"}


def test_the_output_of_compose_config_finds_its_mounts(write, pgweir):
    write({"pool.ini": ini(8)})
    mount = {"type": "bind", "source": str(Path("pool.ini").resolve()), "target": "/etc/pgbouncer/pgbouncer.ini"}
    rendered = compose(pool={"image": "edoburu/pgbouncer", "volumes": [mount]})
    assert "pool.ini:5" in pgweir("check", "-", input=rendered).stdout


def test_a_mysql_client_is_left_out(stack):
    services = {"shop": api(url="mysql://db/shop"), "db": {"image": "mysql"}, "api": api(), "postgres": POSTGRES}
    assert [one.name for one in stack({"compose.yaml": compose(**services)}).services] == ["api"]


def test_replicas_of_a_named_container_are_rejected(stack):
    found = stack({"compose.yaml": compose(api=api(container_name="api", scale=2))})
    assert "container_name" in messages(found, "config-rejected")[0]
