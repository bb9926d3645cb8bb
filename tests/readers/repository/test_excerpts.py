"""A few files with no build file among them, as people share a part of a repository."""

import pytest

from tests.readers.repository.samples import (
    URL,
    app,
    autoscaler,
    claim,
    compose,
    container,
    ini,
    postgres,
    resource,
    spring,
    workload,
)

CONF = {"postgresql.conf": "max_connections = 50\n"}
SCALED = {"deployment.yaml": workload("fares", replicas=3), "hpa.yaml": autoscaler("fares", 3, 8)}
SIZE = "spring.datasource.hikari.maximum-pool-size"


def one_process(*command):
    return {"k8s.yaml": postgres() + workload("api", container("api", command=list(command)))}


@pytest.mark.parametrize(
    "files",
    [
        {"application.yml": f"{SIZE}: 10"},
        {"application.yml": "spring.datasource.driver-class-name: org.postgresql.Driver"},
        {"application.yml": "spring.r2dbc.pool.max-size: 10"},
        {"application.yml": f"spring.datasource.url: ${{DB_URL}}\n{SIZE}: 10"},
        {"config/database.yml": '{"production": {"adapter": "postgresql", "pool": 10}}'},
    ],
)
def test_an_application_that_is_given_no_host_reaches_the_only_server(stack, files):
    found = stack(files | SCALED | CONF)
    assert claim(found) == (30, 80, 100)
    assert found.servers[0].max_connections.value == 50


def test_an_application_that_is_given_no_host_goes_through_the_only_pooler(stack):
    assert claim(stack({"application.yml": f"{SIZE}: 10", "pgbouncer.ini": ini(7)} | SCALED | CONF)) == (7, 7, 7)


def test_postgresql_conf_is_known_by_its_name_alone(stack):
    files = {"postgresql.conf": "include_dir 'conf.d'", "conf.d/size.conf": "max_connections = 50"}
    assert stack(files | SCALED | {"application.yml": spring(10)}).servers[0].max_connections.value == 50


def test_a_config_map_describes_a_pooler_and_a_server_whose_manifests_are_missing(stack):
    config = resource("ConfigMap", "db", data={"pgbouncer.ini": ini(7), **CONF})
    found = stack({"application.yml": spring(10, "pgbouncer:6432"), "db.yaml": config} | SCALED)
    assert (claim(found), found.servers[0].max_connections.value) == ((7, 7, 7), 50)


def test_a_pooler_in_an_image_of_any_name_is_known_by_its_file(stack):
    config = resource("ConfigMap", "pool", data={"pgbouncer.ini": ini(7)})
    pooler = container("pgbouncer", "acme/tools:3", volumeMounts=[{"name": "ini", "mountPath": "/etc/pgbouncer"}])
    pod = {"volumes": [{"name": "ini", "configMap": {"name": "pool"}}]}
    manifests = config + workload("pgbouncer", pooler, pod=pod, replicas=2) + postgres()
    files = {"application.yml": spring(10, "pgbouncer:6432"), "db.yaml": manifests}
    assert claim(stack(files | SCALED)) == (14, 14, 21)


@pytest.mark.parametrize(
    "manifests",
    [
        workload("fares", container("fares"), container("logs", "acme/shipper"), replicas=3),
        workload("mailer") + workload("fares", container("fares", env={"SPRING_PROFILES_ACTIVE": "a"}), replicas=3),
        workload("mailer") + workload("api", replicas=3),
        resource("Deployment", "fares", spec={"replicas": 3}),
    ],
)
def test_the_only_application_runs_in_the_likeliest_container(stack, manifests):
    assert claim(stack({"application.yml": spring(10), "k8s.yaml": manifests} | CONF)) == (30, 30, 40)


def test_a_manifest_runs_the_application_of_its_own_folder(stack):
    first = {"a/application.yml": spring(10), "a/deployment.yaml": workload("fares", replicas=3)}
    second = {"b/application.yml": spring(4), "b/deployment.yaml": workload("rides", replicas=2)}
    assert claim(stack(first | second | CONF)) == (38, 38, 52)


@pytest.mark.parametrize("name", ["kafka-consumer", "report-exporter", "backup"])
def test_a_workload_that_sizes_a_pool_keeps_one_whatever_it_is_called(stack, name):
    assert claim(stack({"k8s.yaml": postgres() + app(name, pool=6)})) == (6, 6, 12)


def test_a_size_that_comes_with_a_shared_config_map_gives_a_proxy_no_pool(stack):
    proxy = workload("edge", container("nginx", "nginx", envFrom=[{"configMapRef": {"name": "all"}}]))
    config = resource("ConfigMap", "all", data={"DATABASE_URL": URL, "DB_POOL_SIZE": "6"})
    assert not stack({"k8s.yaml": postgres() + proxy + config}).services


def test_a_job_runs_no_more_pods_than_it_needs_completions(stack):
    assert claim(stack({"k8s.yaml": postgres() + app(pool=4, kind="Job", parallelism=5, completions=2)})) == (0, 8, 8)


def test_a_mounted_file_beats_a_packaged_profile(service):
    env = {"SPRING_PROFILES_ACTIVE": "eu", "SPRING_CONFIG_ADDITIONAL_LOCATION": "file:/etc/app/site.properties"}
    api = container("api", env=env, volumeMounts=[{"name": "site", "mountPath": "/etc/app"}])
    manifests = workload("api", api, pod={"volumes": [{"name": "site", "configMap": {"name": "site"}}]})
    files = {
        "src/main/resources/application.yml": spring(10),
        "src/main/resources/application-eu.yml": spring(3),
        "k8s.yaml": manifests + resource("ConfigMap", "site", data={"site.properties": f"{SIZE}=7"}),
    }
    assert service(files).pool.max_size.value == 7


def test_data_sources_are_found_under_any_prefix(stack):
    url = "jdbc:postgresql://postgres/rides"
    sources = f"orders.db.jdbc-url: {url}\norders.db.maximum-pool-size: 20\napp.datasource.audit.url: {url}\n"
    assert claim(stack({"application.yml": sources} | one_process("java")))[0] == 20 + 10


def test_a_second_engine_counts_if_it_leads_elsewhere(stack):
    code = f"""
        from sqlalchemy import create_engine
        main = create_engine('{URL}', pool_size=8, max_overflow=0)
        archive = create_engine('{URL}_archive')
        twin = create_engine('{URL}')
    """
    assert claim(stack({"main.py": code} | one_process("uvicorn", "main:app")))[0] == 8 + 15


def test_the_only_pool_counts_though_its_function_closes_it(service):
    code = f"""
        import asyncpg
        async def main():
            pool = await asyncpg.create_pool('{URL}', max_size=20)
            await serve(pool)
            await pool.close()
    """
    assert service({"main.py": code} | one_process("python", "main.py")).pool.max_size.value == 20


def test_gunicorn_s_own_file_counts_where_no_command_is_given(service):
    settings = "DATABASES = {'default': {'ENGINE': 'django.db.backends.postgresql', 'HOST': 'postgres'}}"
    found = service({"conf/prod.py": settings, "gunicorn.conf.py": "workers = 4\nthreads = 2"} | SCALED)
    assert (found.processes.value, found.per_process.value) == (4, 2)


def test_each_environment_s_folder_is_a_stack_of_its_own(stacks):
    files = {}
    for folder, size in (("prod", 10), ("staging", 2)):
        files |= {
            f"{folder}/{name}": text for name, text in ({"application.yml": spring(size)} | SCALED | CONF).items()
        }
    assert [claim(one) for one in stacks(files)] == [(30, 80, 100), (6, 16, 20)]


def test_of_settings_for_several_environments_production_s_are_read(stacks):
    files = {"config/prod/application.yml": spring(10), "config/staging/application.yml": spring(2)}
    assert claim(stacks(files | SCALED)[0]) == (30, 80, 100)


def test_manifests_for_no_environment_are_joined_to_production_s_pooler(stacks):
    inis = {"dev/pgbouncer.ini": ini(2), "prod/pgbouncer.ini": ini(7), "prod/pgbouncer.ini.example": ini(5)}
    found = stacks({"application.yml": spring(10, "pgbouncer:6432")} | inis | SCALED | CONF)
    assert [(len(one.services), claim(one)[0]) for one in found] == [(1, 7), (0, 2)]


@pytest.mark.parametrize(("reference", "is_known"), [("configMapRef", False), ("secretRef", True)])
@pytest.mark.parametrize(
    "code",
    [
        {"application.yml": spring("${POOL:10}")},
        {"db.py": f"import asyncpg, os\npool = asyncpg.create_pool('{URL}', max_size=int(os.getenv('POOL', 10)))"},
    ],
)
def test_a_missing_config_map_may_replace_a_fallback_size(service, code, reference, is_known):
    api = workload("api", container("api", envFrom=[{reference: {"name": "gone"}}]))
    assert service(code | {"k8s.yaml": api}).pool.max_size.known is is_known


def test_programs_in_the_background_add_their_workers(service):
    code = {"main.py": f"from sqlalchemy import create_engine\nengine = create_engine('{URL}')"}
    files = code | one_process("sh", "-c", "celery -A main worker -c 3 & gunicorn -w 4 main:app")
    assert service(files).processes.value == 7


def test_an_init_script_sets_the_limits_of_roles_and_databases(stack):
    script = """
        CREATE ROLE App LOGIN
            CONNECTION LIMIT 20;
        CREATE USER batch CONNECTION LIMIT 3;
        ALTER USER batch CONNECTION LIMIT -1;
        CREATE ROLE audit; -- CONNECTION LIMIT 1
        CREATE DATABASE "Rides" CONNECTION LIMIT = 40;
    """
    db = {"image": "postgres", "volumes": ["./init.sql:/docker-entrypoint-initdb.d/init.sql"]}
    (server,) = stack({"init.sql": script, "compose.yaml": compose(db=db)}).servers
    assert (server.role_limits.value, server.database_limits.value) == ({"app": 20}, {"Rides": 40})


@pytest.mark.parametrize(("files", "size"), [({"size": "7\n"}, 7), ({}, None)])
def test_bitnami_s_image_reads_a_variable_from_a_file(stack, files, size):
    env = {"PGBOUNCER_DEFAULT_POOL_SIZE_FILE": "/run/size"}
    pooler = {"image": "bitnami/pgbouncer", "environment": env, "volumes": ["./size:/run/size"]}
    found = stack(files | {"compose.yaml": compose(pooler=pooler)}).poolers[0].default_pool_size
    assert (found.value if found.known else None) == size


def test_a_workload_that_an_unknown_operator_owns_still_counts(stack):
    owned = app().replace("  name: api\n", "  name: api\n  ownerReferences: [{kind: Shop}]\n", 1)
    assert claim(stack({"k8s.yaml": postgres() + owned})) == (10, 10, 20)
