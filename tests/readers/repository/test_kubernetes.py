import base64
import json

import pytest
import yaml

from tests.readers.repository.samples import (
    URL,
    app,
    autoscaler,
    claim,
    container,
    ini,
    notes,
    postgres,
    resource,
    template,
    workload,
)

SIZED = container("job", env={"DATABASE_URL": URL, "DB_POOL_SIZE": 10, "WEB_CONCURRENCY": 1})


def rolling(surge):
    return {"rollingUpdate": {"maxSurge": surge}}


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        (app(), (10, 10, 20)),
        (app(replicas=6), (60, 60, 80)),
        (app(replicas=6, strategy=rolling(1)), (60, 60, 70)),
        (app(replicas=6, strategy=rolling("50%")), (60, 60, 90)),
        (app(replicas=6, strategy=rolling(0)), (60, 60, 60)),
        (app(replicas=6, strategy={"type": "Recreate"}), (60, 60, 60)),
        (app(replicas=6, kind="StatefulSet"), (60, 60, 60)),
        (app(replicas=6, kind="Rollout", strategy={"blueGreen": {"activeService": "api"}}), (60, 60, 120)),
        (app(replicas=1) + autoscaler("api", 3, 15), (30, 150, 190)),
        (app(replicas=2) + autoscaler("another", 3, 15), (20, 20, 30)),
        (app() + resource("ScaledObject", "s", spec={"scaleTargetRef": {"name": "api"}}), (0, 1000, 1250)),
        (workload("report", SIZED, kind="Job", parallelism=4), (0, 40, 40)),
    ],
)
def test_replicas_follow_the_autoscaler_and_the_surge(stack, manifests, expected):
    assert claim(stack({"all.yaml": manifests + postgres()})) == expected


@pytest.mark.parametrize(("suspend", "peak"), [(False, 20), (True, 0)])
def test_a_cron_job_counts_at_the_peak_unless_it_is_suspended(stack, suspend, peak):
    job = {"spec": {"parallelism": 2, "template": template("report", [SIZED])}}
    cron = resource("CronJob", "report", spec={"suspend": suspend, "jobTemplate": job})
    assert claim(stack({"all.yaml": cron + postgres()})) == (0, peak, peak)


def test_a_migration_is_counted_only_if_it_is_given_a_pool(stack):
    plain = workload("migrate", container("migrate", "acme/api", env={"DATABASE_URL": URL}), kind="Job")
    found = stack({"all.yaml": plain + workload("migrate-data", SIZED, kind="Job") + postgres()})
    assert [one.name for one in found.services] == ["migrate-data"]


def test_a_daemon_set_has_an_unknown_number_of_copies(service):
    assert not service({"all.yaml": app(kind="DaemonSet")}).replicas.known


def test_env_beats_env_from_and_the_last_env_from_wins(service):
    sources = [{"configMapRef": {"name": "first"}}, {"secretRef": {"name": "second"}}]
    api = container("api", env={"DB_POOL_SIZE": 7, "DATABASE_URL": "postgres://$(DB_HOST)/rides"}, envFrom=sources)
    found = service(
        {
            "api.yaml": workload("api", api),
            "first.yaml": resource(
                "ConfigMap", "first", data={"DB_HOST": "a", "DB_POOL_SIZE": "1", "DB_MAX_OVERFLOW": "2"}
            ),
            "second.yaml": resource("Secret", "second", data={"DB_HOST": base64.b64encode(b"b").decode()}),
        }
    )
    assert (found.via.value, found.pool.max_size.value) == ("b", 7 + 2)


def test_a_value_points_at_its_line_in_the_config_map(service):
    size = {"valueFrom": {"configMapKeyRef": {"name": "sizes", "key": "pool"}}}
    api = workload("api", container("api", env={"DATABASE_URL": URL, "DB_POOL_SIZE": size}))
    found = service({"api.yaml": api, "sizes.yaml": resource("ConfigMap", "sizes", data={"pool": "12"})})
    assert (found.pool.max_size.value, found.pool.max_size.origin.place) == (12, "sizes.yaml:7")


def test_a_url_in_a_missing_secret_leads_nowhere_known(stack):
    url = {"valueFrom": {"secretKeyRef": {"name": "database", "key": "url"}}}
    (api,) = stack({"all.yaml": app(url=url) + postgres()}).services
    assert not api.via.known
    assert "Secret database" in api.via.origin.note


def test_an_encrypted_secret_is_unknown(service):
    secret = resource("Secret", "database", stringData={"url": "ENC[AES256_GCM,data:abc]"}, sops={"version": "3"})
    url = {"valueFrom": {"secretKeyRef": {"name": "database", "key": "url"}}}
    assert "encrypted" in service({"all.yaml": app(url=url) + secret}).via.origin.note


def test_an_init_container_that_waits_for_the_server_shows_where_a_hidden_url_leads(stack):
    url = {"valueFrom": {"secretKeyRef": {"name": "database", "key": "url"}}}
    wait = container("wait", "busybox", command=["sh", "-c", "until nc -z postgres 5432; do sleep 1; done"])
    assert claim(stack({"all.yaml": app(url=url, pod={"initContainers": [wait]}) + postgres()})) == (10, 10, 20)


def test_a_pool_with_no_address_at_all_reaches_the_only_server(stack):
    api = workload("api", container("api", env={"SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE": 12}), replicas=4)
    assert claim(stack({"all.yaml": api + postgres()})) == (48, 48, 60)


def bouncer(**more):
    mounts = [{"name": "config", "mountPath": "/etc/pgbouncer"}]
    return container("pgbouncer", "edoburu/pgbouncer:v1.23.1-p2", volumeMounts=mounts, **more)


VOLUMES = {"volumes": [{"name": "config", "configMap": {"name": "bouncer"}}]}


def test_a_shared_pooler_is_reached_through_its_service_and_surges(stack):
    ports = [{"port": 5432, "targetPort": "pool"}]
    config = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: bouncer}\ndata:\n  pgbouncer.ini: |\n"
    found = stack(
        {
            "api.yaml": app(replicas=10, url="postgres://app@pool.default.svc.cluster.local/rides") + postgres(),
            "pool.yaml": workload(
                "bouncer", bouncer(ports=[{"name": "pool", "containerPort": 6432}]), replicas=2, pod=VOLUMES
            )
            + resource("Service", "pool", spec={"selector": {"app": "bouncer"}, "ports": ports}),
            "config.yaml": config + "".join(f"    {line}\n" for line in ini(15).splitlines()),
        }
    )
    (pooler,) = found.poolers
    assert claim(found) == (30, 30, 45)
    assert (pooler.release, pooler.default_pool_size.origin.place) == ((1, 23), "config.yaml:10")


@pytest.mark.parametrize("native", [False, True])
def test_a_sidecar_pooler_grows_with_its_pod(stack, native):
    env = {"DATABASE_URL": "postgres://app@127.0.0.1:6432/rides", "DB_POOL_SIZE": 10, "WEB_CONCURRENCY": 1}
    pod = VOLUMES | ({"initContainers": [bouncer(restartPolicy="Always")]} if native else {})
    api = workload("api", container("api", env=env), *([] if native else [bouncer()]), pod=pod)
    config = resource("ConfigMap", "bouncer", data={"pgbouncer.ini": ini(4)})
    found = stack({"all.yaml": api + autoscaler("api", 2, 8) + config + postgres()})
    assert found.poolers[0].sidecar.value
    assert claim(found) == (8, 32, 40)


def test_a_pooler_whose_config_map_is_missing_has_unknown_sizes(stack):
    (pooler,) = stack({"all.yaml": workload("bouncer", bouncer(), pod=VOLUMES)}).poolers
    assert not pooler.default_pool_size.known


def test_cloud_sql_proxies_lead_to_one_instance(stack):
    proxy = container("proxy", "gcr.io/cloud-sql-connectors/cloud-sql-proxy:2", args=["acme:europe-west1:rides"])
    env = {"DATABASE_URL": "postgres://app@127.0.0.1/rides", "DB_POOL_SIZE": 5, "WEB_CONCURRENCY": 1}
    pods = "".join(workload(name, container(name, env=env), proxy, replicas=4) for name in ("api", "worker"))
    found = stack({"all.yaml": pods})
    assert (found.servers[0].provider.value, claim(found)) == ("cloud-sql", (40, 40, 50))


def test_each_spelling_of_a_host_is_one_server(stack):
    hosts = {"one": "db", "two": "db.shop", "three": "db.shop.svc.cluster.local"}
    pods = "".join(app(name, url=f"postgres://{host}/x", namespace="shop") for name, host in hosts.items())
    assert claim(stack({"all.yaml": pods})) == (30, 30, 60)


def test_namesakes_in_two_namespaces_keep_to_their_own_servers(stack):
    teams = "".join(app(namespace=team) + postgres(namespace=team) for team in ("billing", "search"))
    found = stack({"all.yaml": teams})
    assert {one.name: one.via.value for one in found.services} == {
        "api.billing": "postgres.billing",
        "api.search": "postgres.search",
    }


def test_a_teams_own_postgres_image_is_a_server_of_unknown_size(stack):
    own = container("db", "acme/ledger-db", env={"POSTGRES_PASSWORD": "x"}, ports=[{"containerPort": 5432}])
    found = stack({"all.yaml": workload("postgres", own, kind="StatefulSet") + app()})
    assert [one.name for one in found.services] == ["api"]
    assert not found.servers[0].max_connections.known


def test_other_stores_that_share_the_variables_are_not_clients(stack):
    shared = {"envFrom": [{"configMapRef": {"name": "all"}}]}
    others = ("clickhouse/clickhouse-server", "redis:7", "quay.io/prometheuscommunity/postgres-exporter")
    pods = "".join(workload(f"other{at}", container("main", image, **shared)) for at, image in enumerate(others))
    config = resource("ConfigMap", "all", data={"DATABASE_URL": URL})
    assert [one.name for one in stack({"all.yaml": pods + config + app()}).services] == ["api"]


def cnpg(kind, name, **spec):
    return resource(kind, name, api="postgresql.cnpg.io/v1", spec=spec)


def test_cloudnativepg_counts_poolers_against_the_primary_and_read_only_ones_apart(stack):
    roles = [{"name": "app", "login": True, "connectionLimit": 40}, {"name": "readers"}]
    sizes = {"poolMode": "transaction", "parameters": {"default_pool_size": "15"}}
    url = {"valueFrom": {"secretKeyRef": {"name": "main-app", "key": "uri"}}}
    found = stack(
        {
            "cluster.yaml": cnpg(
                "Cluster",
                "main",
                instances=3,
                imageName="ghcr.io/cloudnative-pg/postgresql:17.2",
                postgresql={"parameters": {"max_connections": "150"}},
                managed={"roles": roles},
            ),
            "poolers.yaml": cnpg("Pooler", "rw", cluster={"name": "main"}, instances=3, pgbouncer=sizes)
            + cnpg("Pooler", "ro", cluster={"name": "main"}, type="ro", pgbouncer={}),
            "api.yaml": app(url=url),
        }
    )
    primary, (rw, ro) = found.servers[0], found.poolers
    assert (primary.usable, primary.version.value, primary.role_limits.value) == (147, 17, {"app": 40})
    assert (rw.server.value, rw.replicas.value, rw.default_pool_size.value) == ("main", 3, 15)
    assert (ro.server.value, ro.pool_mode.value, rw.logins.value) == ("main-ro", "session", ("app",))
    assert found.services[0].via.value == "main"


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_kubectl_output_is_read_from_standard_input_without_counting_owned_pods(pgweir, dump):
    items = list(yaml.safe_load_all(app(replicas=12) + postgres() + app("api-7d9", kind="ReplicaSet", replicas=12)))
    items[-1]["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "api"}]
    result = pgweir("check", "-", "--format", "json", input=dump({"apiVersion": "v1", "kind": "List", "items": items}))
    assert result.exit_code == 1
    assert json.loads(result.stdout)["servers"][0]["claim"] == {"steady": 120, "scaled": 120, "rollout": 150}


def test_a_helm_chart_is_skipped_with_the_command_that_renders_it(stack):
    found = stack(
        {
            "chart/Chart.yaml": "name: api\n",
            "chart/templates/api.yaml": "apiVersion: apps/v1\nkind: Deployment\n{{- if .Values.database }}\n",
            "db.yaml": postgres(),
        }
    )
    assert notes(found, "skipped") == {"chart is a Helm chart; run `helm template chart | pgweir check -`"}
    assert not found.findings


def test_a_placeholder_in_a_manifest_is_unknown(service):
    assert not service({"api.yaml": app(replicas="${REPLICAS}")}).replicas.known


def test_another_operators_server_is_listed_as_skipped(stack):
    found = stack({"api.yaml": app(), "db.yaml": resource("postgresql", "main", api="acid.zalan.do/v1")})
    assert any("db.yaml has a postgresql resource" in note for note in notes(found, "skipped"))


def test_kustomize_overlays_are_alternatives_with_their_own_patches(stacks):
    sources = [{"configMapRef": {"name": "sizes"}}]
    api = workload("api", container("api", env={"DATABASE_URL": URL, "WEB_CONCURRENCY": 1}, envFrom=sources))
    found = stacks(
        {
            "base/all.yaml": api + postgres(),
            "base/kustomization.yaml": """
            resources: [all.yaml]
            configMapGenerator: [{name: sizes, literals: [DB_POOL_SIZE=5]}]
        """,
            "overlays/production/kustomization.yaml": """
            resources: [../../base]
            namePrefix: live-
            replicas: [{name: api, count: 8}]
            configMapGenerator: [{name: sizes, behavior: merge, literals: [DB_POOL_SIZE=20]}]
        """,
            "overlays/staging/more.yaml": resource("Deployment", "api", spec={"replicas": 4}),
            "overlays/staging/kustomization.yaml": "resources: [../../base]\npatches: [{path: more.yaml}]",
            "overlays/dev/kustomization.yaml": """
            resources: [../../base]
            patches:
              - target: {kind: Deployment, name: api}
                patch: '[{op: add, path: /spec/replicas, value: 2}]'
        """,
        }
    )
    assert [(one.name, claim(one)) for one in found] == [
        ("overlays/production", (160, 160, 200)),
        ("overlays/staging", (20, 20, 25)),
        ("overlays/dev", (10, 10, 15)),
    ]
