import pytest

from pgweir.stack import NEVER, Basis
from tests.readers.repository.samples import compose, container, messages, resource, spring, workload

JDBC = "jdbc:postgresql://db/rides"
PROPERTIES = f"spring.datasource.url={JDBC}\n"
MAIN = "src/main/resources/application"


def started(env=None, command=None):
    return compose(api={"build": ".", "environment": env or {}, "command": command})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("application.yml", spring(12)),
        ("application.yaml", spring('"12"').replace("maximum-pool-size", "maximumPoolSize")),
        ("application.yml", spring("12 # twelve").replace("maximum-pool-size", "maximum_pool_size")),
        ("application.yml", spring("${POOL:12}")),
        ("application.yml", spring("${POOL:${sizes.pool}}") + "sizes.pool: 12\n"),
        ("application.yml", f"spring.datasource.url: {JDBC}\nspring.datasource:\n  hikari.maximum-pool-size: 12\n"),
        ("application.yml", spring(12) + "info:\n  version: @project.version@\n"),
        ("application.yml", spring(12) + "  data:\n    redis.lettuce.pool.max-active: 99\n"),
        ("application.properties", PROPERTIES + "spring.datasource.hikari.maximum-pool-size=12"),
        ("application.properties", PROPERTIES + "  spring.datasource.hikari.maximumPoolSize : 12  \n"),
        ("application.properties", PROPERTIES + "spring.datasource.hikari.maximum-pool-size=\\\n  12\n"),
        ("application.properties", PROPERTIES + "spring.datasource.hikari.maximum-pool-size 12\n#spring.x=1\n"),
        ("hikari.properties", f"jdbcUrl={JDBC}\nmaximumPoolSize=12\n"),
    ],
)
def test_each_spelling_gives_the_same_pool(service, name, text):
    pool = service({name: text}).pool
    assert (pool.kind.value, pool.max_size.value, pool.max_size.known) == ("hikari", 12, True)


def test_timeouts_are_milliseconds_and_unset_ones_are_hikaricps(service):
    pool = service({"application.yml": spring(12) + "      connection-timeout: 5000\n"}).pool
    assert (pool.acquire_timeout.value, pool.max_lifetime.value, pool.min_size.value) == (5, 1800, 12)


@pytest.mark.parametrize(
    ("env", "command", "size"),
    [
        ({}, None, 10),
        ({"SPRING_PROFILES_ACTIVE": "big"}, None, 30),
        ({"SPRING_PROFILES_ACTIVE": "big,small"}, None, 2),
        ({"SPRING_PROFILES_ACTIVE": "everything"}, None, 30),
        ({"SPRING_PROFILES_ACTIVE": "cloud"}, None, 40),
        ({"SPRING_PROFILES_ACTIVE": "cloud,cheap"}, None, 10),
        ({"JAVA_OPTS": "-Xmx1g -Dspring.profiles.active=big"}, None, 30),
        ({"POOL": 11}, None, 11),
        ({"SPRING_PROFILES_ACTIVE": "big", "SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE": 7}, None, 7),
        ({"SPRING_DATASOURCE_HIKARI_MAXIMUM_POOL_SIZE": 7}, None, 7),
        ({"SPRING_APPLICATION_JSON": '{"spring.datasource.hikari.maximum-pool-size": 8}'}, None, 8),
        ({"SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE": 7}, "--spring.datasource.hikari.maximum-pool-size=9", 9),
    ],
)
def test_sources_apply_in_spring_boots_order(service, env, command, size):
    gated = "---\nspring.config.activate.on-profile: cloud & !cheap\n" + spring(40)
    found = service(
        {
            "compose.yaml": started(env, command),
            f"{MAIN}.yml": spring("${POOL:10}") + "  profiles.group.everything: big\n" + gated,
            f"{MAIN}-big.yml": spring(30),
            f"{MAIN}-small.properties": "spring.datasource.hikari.maximum-pool-size=2\n",
        }
    )
    assert found.pool.max_size.value == size


def test_profiles_of_an_application_on_its_own_are_alternatives_and_production_is_first(stacks):
    mysql = "---\nspring.config.activate.on-profile: mysql\nspring.datasource.url: jdbc:mysql://db/x\n"
    found = stacks({"application.yml": spring(5) + mysql, "application-prod.yml": spring(50)})
    assert [(one.name, one.services[0].pool.max_size.value) for one in found] == [("profile prod", 50), ("default", 5)]


def test_a_production_profile_that_no_container_uses_is_still_reported(stacks):
    found = stacks({"compose.yaml": started(), f"{MAIN}.yml": spring(5), f"{MAIN}-prod.yml": spring(50)})
    assert [one.services[0].pool.max_size.value for one in found] == [5, 50]


def test_a_mounted_file_overrides_the_packaged_one(service):
    api = container("api", volumeMounts=[{"name": "config", "mountPath": "/config"}])
    volumes = {"volumes": [{"name": "config", "configMap": {"name": "api"}}]}
    manifests = workload("api", api, pod=volumes) + resource("ConfigMap", "api", data={"application.yml": spring(3)})
    assert service({"k8s/api.yaml": manifests, f"api/{MAIN}.yml": spring(30)}).pool.max_size.value == 3


def test_a_configuration_server_in_the_repository_overrides_the_application(service):
    found = service(
        {
            "compose.yaml": compose(orders={"build": "orders"}),
            f"orders/{MAIN}.yml": "spring.application.name: orders\nspring.config.import: configserver:http://c\n",
            "config/src/main/resources/served/orders.yml": spring(25),
        }
    )
    assert found.pool.max_size.value == 25


def test_the_default_size_is_only_assumed_where_the_packaged_files_are_not_seen(service):
    size = service({"api.yaml": workload("api", container("api", env={"SPRING_DATASOURCE_URL": JDBC}))}).pool.max_size
    assert (size.value, size.origin.basis) == (10, Basis.ASSUMED)


def test_a_placeholder_without_a_value_is_unknown(service):
    size = service({"application.yml": spring("${POOL}")}).pool.max_size
    assert (size.known, size.origin.note) == (False, "POOL is not set in these files")


def test_placeholders_that_refer_to_each_other_are_unknown(service):
    assert not service({"application.yml": spring("${a}") + "a: ${b}${b}\nb: ${a}${a}\n"}).pool.max_size.known


def test_several_data_sources_and_r2dbc_are_each_a_pool(stack):
    found = stack(
        {
            "application.yml": """
            spring:
              datasource:
                write: {jdbc-url: "jdbc:postgresql://primary/x", maximum-pool-size: 12}
                read: {url: "jdbc:postgresql://standby/x", hikari: {maximum-pool-size: 30}}
                legacy: {url: "jdbc:mysql://old/x"}
              r2dbc:
                url: r2dbc:postgresql://primary/x
                pool: {max-size: 20, max-acquire-time: 3s}
        """
        }
    )
    assert [(one.via.value, one.pool.kind.value, one.pool.max_size.value) for one in found.services] == [
        ("primary", "hikari", 12),
        ("standby", "hikari", 30),
        ("primary", "r2dbc", 20),
    ]
    assert found.services[2].pool.acquire_timeout.value == 3


@pytest.mark.parametrize(
    "text",
    [
        spring(5).replace("/rides", "/rides?prepareThreshold=0"),
        spring(5) + "      data-source-properties.prepareThreshold: 0\n",
    ],
)
def test_prepared_statements_can_be_switched_off(service, text):
    assert not service({"application.yml": text}).pool.prepared_statements.value


@pytest.mark.parametrize("line", ["connection-timeout: 30s", "connection-timeout: 30", "minimum-idle: ${N:-5}"])
def test_what_stops_the_application_is_rejected(stack, line):
    assert messages(stack({"application.yml": f"{spring(10)}      {line}\n"}), "config-rejected")


def test_quotes_in_a_properties_file_are_rejected_and_the_number_that_was_meant_is_used(stack):
    found = stack({"application.properties": PROPERTIES + 'spring.datasource.hikari.maximum-pool-size="25"'})
    assert (found.services[0].pool.max_size.value, found.findings[0].rule) == (25, "config-rejected")


def test_what_hikaricp_silently_corrects_is_reported_and_corrected(stack):
    found = stack({"application.yml": spring(10) + "      max-lifetime: 1800\n      leak-detection-threshold: 60\n"})
    pool = found.services[0].pool
    assert (pool.max_lifetime.value, pool.leak_threshold.value) == (1800, NEVER)
    assert len(messages(found, "setting-ignored")) == 2


def test_a_size_under_the_wrong_prefix_binds_to_nothing(stack):
    found = stack({"application.properties": PROPERTIES + "spring.datasource.maximum-pool-size=50\n"})
    assert found.services[0].pool.max_size.value == 10
    assert "binds to nothing" in messages(found, "setting-ignored")[0]


@pytest.mark.parametrize(
    ("code", "size"),
    [
        ("var c = new HikariConfig();\n// c.setMaximumPoolSize(99);\nc.setMaximumPoolSize(25);", 25),
        ("static final int SIZE = 26;\nvar c = new HikariDataSource();\nc.setMaximumPoolSize(SIZE);", 26),
        ('@Value("${pool:27}") private int size;\nvar c = new HikariConfig();\nc.setMaximumPoolSize(size);', 27),
        ("var c = new HikariConfig();\nc.setMaximumPoolSize(cores() * 2);", None),
        ("// Not Hikari.\nexecutor.setMaximumPoolSize(99);", 10),
    ],
)
def test_a_size_in_java_replaces_the_default(service, code, size):
    found = service({f"{MAIN}.properties": PROPERTIES, "src/main/java/DataSourceConfig.java": code}).pool.max_size
    assert (found.value if found.known else None) == size


def test_hikaricp_is_read_in_kotlin_without_spring(service):
    code = f'HikariConfig().apply {{\n  jdbcUrl = "{JDBC}"\n  maximumPoolSize = 8\n  connectionTimeout = 2_000\n}}'
    found = service({"build.gradle.kts": "", "src/main/kotlin/Database.kt": code})
    assert (found.via.value, found.pool.max_size.value, found.pool.acquire_timeout.value) == ("db", 8, 2)
