"""Small manifests and configuration files, and the figures that tests read from a stack."""

import yaml

from pgweir.analysis import check

URL = "postgresql://app@postgres:5432/rides"


def container(name, image=None, env=None, **more):
    variables = [
        {"name": key, **(one if isinstance(one, dict) else {"value": str(one)})} for key, one in (env or {}).items()
    ]
    return {"name": name, "image": image or f"acme/{name}:1", "env": variables, **more}


def resource(kind, name, namespace=None, api="v1", **body):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return "---\n" + yaml.safe_dump({"apiVersion": api, "kind": kind, "metadata": metadata, **body}, sort_keys=False)


def template(name, containers, **pod):
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": list(containers), **pod}}


def workload(name, *containers, kind="Deployment", namespace=None, pod=None, **spec):
    pods = template(name, containers or [container(name)], **(pod or {}))
    return resource(kind, name, namespace, "apps/v1", spec={**spec, "template": pods})


def app(name="api", pool=10, url=URL, **spec):
    """A workload of one process with a pool of this size."""
    env = {"DATABASE_URL": url, "DB_POOL_SIZE": pool, "WEB_CONCURRENCY": 1}
    return workload(name, container(name, env=env), **spec)


def postgres(max_connections=100, name="postgres", **spec):
    server = container("postgres", "postgres:17", args=["-c", f"max_connections={max_connections}"])
    return workload(name, server, kind="StatefulSet", **spec)


def autoscaler(name, least, most):
    target = {"kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return resource("HorizontalPodAutoscaler", name, api="autoscaling/v2", spec=spec)


def compose(**services):
    return yaml.safe_dump({"services": services}, sort_keys=False)


def spring(size, host="postgres:5432"):
    return (
        f"spring:\n  datasource:\n    url: jdbc:postgresql://{host}/rides\n    username: app\n"
        f"    hikari:\n      maximum-pool-size: {size}\n"
    )


def ini(size=20, host="postgres", mode="transaction"):
    return f"[databases]\nrides = host={host}\n[pgbouncer]\npool_mode = {mode}\ndefault_pool_size = {size}\n"


def claim(stack):
    """What can reach the only server: when steady, at full scale, and during a rollout."""
    (budget,) = check(stack).servers
    return budget.claim.steady, budget.claim.scaled, budget.claim.rollout


def messages(stack, rule):
    return [finding.message for finding in stack.findings if finding.rule == rule]


def notes(stack, action):
    return {f"{note.file} {note.detail}" for note in stack.notes if note.action == action}
