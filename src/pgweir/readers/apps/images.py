"""What a container's image, name and command say about whether it keeps a pool, and whose code it runs."""

import re
from typing import Final

from pgweir.readers.apps import variables
from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container
from pgweir.readers.environments import tokens
from pgweir.readers.tree import name_of

_NO_POOL: Final = frozenset((
    "nginx", "openresty", "httpd", "traefik", "caddy", "haproxy", "envoy", "cloudflared", "certbot", "frontend", "ui",
    "redis", "valkey", "memcached", "rabbitmq", "kafka", "redpanda", "zookeeper", "nats", "etcd", "consul", "minio",
    "mongo", "mongodb", "mysql", "mariadb", "clickhouse", "cassandra", "neo4j", "influxdb", "qdrant", "elasticsearch",
    "opensearch", "meilisearch", "kibana", "localstack", "prometheus", "alertmanager", "loki", "promtail", "tempo",
    "jaeger", "jaegertracing", "zipkin", "opentelemetry", "fluentd", "fluent", "cadvisor", "kubectl", "mailhog",
    "mailpit", "flower", "watchtower", "ollama",
    # These do connect, but only once or now and then.
    "exporter", "grafana", "pgadmin", "pgadmin4", "adminer", "pgweb", "pghero", "backup", "backups", "flyway",
    "liquibase", "dbmate", "pgbackrest", "postgres", "postgresql", "psql",
))  # fmt: skip
_CLIENT_ROLES: Final = frozenset(("consumer", "producer", "processor", "listener", "worker", "service", "api", "app"))
_BARE: Final = frozenset(("busybox", "alpine", "curl"))
_PRODUCTS: Final = frozenset((
    "keycloak", "authentik", "zitadel", "metabase", "superset", "hasura", "postgrest", "supabase", "n8n", "airflow",
    "temporalio", "prefect", "sonarqube", "kong", "debezium", "unleash", "gitea", "mlflow", "langfuse", "litellm",
    "pgpool", "pgpool2", "pgcat", "pgdog", "odyssey", "gotrue",
))  # fmt: skip
_MIGRATION_NAME: Final = re.compile(r"\b(?:migrat(?:e|ions?|or)|db-?(?:init|setup)|init-?db|seed(?:er)?)\b")
_MIGRATION_WORDS: Final = frozenset(("alembic", "migrate", "db:migrate", "db:prepare", "flyway", "liquibase"))


def keeps_no_pool(declared: Container, base: Container) -> bool:
    """`base` has the image that the declared one is built from. That may be a bare system, with any code on top."""
    if variables.sizes_its_own_pool(declared):
        return False
    role = set(tokens(declared.name)[-1:])
    if declared.build:
        return bool(_NO_POOL & (role | set(tokens(name_of(base.repository))) - {"postgres"}))
    owner, _, name = declared.repository.rpartition("/")
    words = tokens(name)
    product = () if _CLIENT_ROLES.intersection(words[-1:]) else words[:1]  # `kafka-connect`, but not `kafka-consumer`.
    return bool(_NO_POOL & {*role, *product, *words[-1:], name_of(owner)} or name in _BARE)


def is_a_product(container: Container) -> bool:
    """Whether it is a well-known application, and so not one of this repository's."""
    return not _PRODUCTS.isdisjoint(tokens(container.repository))


def only_migrates(name: str, container: Container, launch: Launch) -> bool:
    """A migration runs on one connection, whatever pool its image has, unless it is given a size of its own."""
    if variables.sizes_its_own_pool(container) or launch.calls("gunicorn", "uvicorn", "puma", "celery"):
        return False
    if launch.commands and _MIGRATION_WORDS.intersection(word.value for word in launch.commands[-1]):
        return True
    return bool(_MIGRATION_NAME.search(name.replace("_", "-")))
