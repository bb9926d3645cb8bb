"""Kubernetes resources that are applied together, as workloads and routes."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from msgspec import structs

from pgweir.readers.deploy import cloudnativepg
from pgweir.readers.deploy.env_files import suggested
from pgweir.readers.deploy.kustomize import ALIAS
from pgweir.readers.deploy.model import Container, Deployment, Mount, Route, Workload, one_off
from pgweir.readers.environments import is_sample
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Env, Text, hole
from pgweir.readers.syntax.yaml import Map
from pgweir.readers.tree import Tree, join
from pgweir.stack import Basis, Origin, Value, unknown
from pgweir.stack.forms import Surge

_PODS: Final = {
    "Deployment": ("spec", "template"),
    "Rollout": ("spec", "template"),
    "DeploymentConfig": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "DaemonSet": ("spec", "template"),
    "ReplicaSet": ("spec", "template"),
    "Job": ("spec", "template"),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    "ScaledJob": ("spec", "jobTargetRef", "template"),
    "Pod": (),
}
WORKLOADS: Final = (*_PODS, "Cluster", "Pooler")
KINDS: Final = (*WORKLOADS, "HorizontalPodAutoscaler", "ScaledObject", "ConfigMap", "Secret", "Service", "Database")

_VARIABLE: Final = re.compile(r"\$\(([A-Za-z_][\w.-]*)\)")
_WAIT: Final = re.compile(r"\b(?:nc(?: -\w++(?: \d++)?){1,4}|pg_isready[^;\n]{0,99}? (?:-h|--host))[ =]([\w.-]+)")
_DEFAULT: Final = Origin(Basis.DEFAULT, note="Kubernetes")
_KEDA: Final = Origin(Basis.DEFAULT, note="KEDA")


def identity(resource: Map) -> tuple[str, str, str]:
    """Its kind, name and namespace. Any kind of workload can stand in for another."""
    kind, namespace = resource.word("kind"), resource.word("metadata", "namespace")
    name = resource.word("metadata", "name") or resource.word("metadata", "generateName")
    return "Pod" if kind in _PODS and "Job" not in kind else kind, name, "" if namespace == "default" else namespace


class Cluster:
    def __init__(self, tree: Tree, resources: Iterable[Map]) -> None:
        self._tree = tree
        self._resources: dict[tuple[str, str, str], Map] = {}
        for resource in resources:
            # What a controller made, as in `kubectl get all`, is counted through its owner.
            owners = {owner.word("kind") for owner in resource.maps("metadata", "ownerReferences")}
            if resource.word("kind") not in _PODS or owners.isdisjoint(WORKLOADS):
                self._resources.setdefault(identity(resource), resource)
        for resource in self._of_kind("Cluster"):
            secret = cloudnativepg.application_secret(resource)
            self._resources.setdefault(identity(secret), secret)
        self._by_name: dict[tuple[str, str], dict[str, Map]] = defaultdict(dict)
        for (kind, name, namespace), resource in self._resources.items():
            if kind in ("HorizontalPodAutoscaler", "ScaledObject"):
                kind, name = "scaler", resource.word("spec", "scaleTargetRef", "name")
            self._by_name[kind, name].setdefault(namespace, resource)
        self._data: dict[int, dict[str, Text]] = {}

    def fill(self, deployment: Deployment) -> None:
        resources = [resource for resource in self._of_kind(*WORKLOADS) if _is_modelled(resource)]
        uses = Counter(identity(resource)[1] for resource in resources)
        by_label: dict[tuple[str, str], list[tuple[str, Map]]] = defaultdict(list)
        for resource in resources:
            kind, plain, namespace = identity(resource)
            name = plain if uses[plain] == 1 else f"{plain}.{namespace or kind.lower()}"
            if kind == "Cluster":
                databases = [one for one in self._of_kind("Database") if one.word("spec", "cluster", "name") == plain]
                listeners = cloudnativepg.cluster(name, resource, databases)
            elif kind == "Pooler":
                cluster = self._find("Cluster", resource.word("spec", "cluster", "name"), namespace)
                listeners = cloudnativepg.pooler(name, resource, self._scale(resource), cluster or Map())
            else:
                deployment.workloads.append(self._workload(name, resource))
                for label, value in _template(resource).strings("metadata", "labels").items():
                    by_label[label, value.value].append((name, resource))
                by_label["", plain].append((name, resource))
                continue
            for host, listener in listeners.items():
                deployment.operated[listener.component.name] = listener
                _add_routes(deployment, host, namespace, [Route(listener.component.name)])
        for service in self._of_kind("Service"):
            _, plain, namespace = identity(service)
            for host in {plain, service.word(ALIAS)} - {""}:
                _add_routes(deployment, host, namespace, list(_routes(service, by_label)))
        for workload in deployment.workloads:  # Its Service may be among the files that were not given.
            deployment.routes.setdefault(workload.name, [Route(workload.name)])
        for config in reversed(self._of_kind("ConfigMap")):
            deployment.files |= config.strings("data")

    def _of_kind(self, *kinds: str) -> list[Map]:
        return [resource for resource in self._resources.values() if resource.word("kind") in kinds]

    def _find(self, kind: str, name: str, namespace: str) -> Map | None:
        """A manifest without a namespace gets whichever it is applied to."""
        found = self._by_name.get((kind, name), {})
        return found.get(namespace) or found.get("") or (None if namespace else next(iter(found.values()), None))

    def _entries(self, kind: str, name: str, namespace: str) -> dict[str, Text] | None:
        if (resource := self._find(kind, name, namespace)) is None:
            return None
        if id(resource) not in self._data:
            data = resource.strings("data")
            if kind == "Secret":
                data = {key: _decoded(value) for key, value in data.items()}
            if "sops" in resource:
                encrypted = {**data, **resource.strings("stringData")}
                data = {key: hole(f"{kind} {name} is encrypted", value) for key, value in encrypted.items()}
            else:
                data |= resource.strings("stringData")
            if is_sample(resource.at.file):
                data = suggested(data)
            self._data[id(resource)] = data
        return self._data[id(resource)]

    def _workload(self, name: str, resource: Map) -> Workload:
        pod, namespace = _template(resource).map("spec"), identity(resource)[2]
        main = pod.maps("containers") or [resource.map("metadata")]  # An excerpt may give only a name and a scale.
        lasting = [one for one in pod.maps("initContainers") if one.word("restartPolicy") == "Always"]
        prepared = [mount for one in pod.maps("initContainers") for mount in self._mounts(one, pod, namespace)]
        return Workload(
            name=name,
            origin=(resource.text("metadata", "name") or resource.at).place,
            containers=tuple(self._container(one, pod, namespace, prepared) for one in main + lasting),
            scale=self._scale(resource),
            namespace=namespace,
            depends_on=tuple(
                host
                for one in pod.maps("initContainers")
                for host in _awaited(self._container(one, pod, namespace, []))
            ),
        )

    def _container(self, spec: Map, pod: Map, namespace: str, prepared: list[Mount]) -> Container:
        env: dict[str, Text] = {}
        missing = []
        for source in spec.maps("envFrom"):
            kind, reference = _reference(source, "configMapRef", "secretRef")
            entries = self._entries(kind, reference.word("name"), namespace)
            missing += [f"{kind} {reference.word('name')}"] if entries is None else []
            env |= {source.word("prefix") + key: value for key, value in (entries or {}).items()}
        shared = frozenset(env).difference(variable.word("name") for variable in spec.maps("env"))
        for variable in spec.maps("env"):
            if value := self._variable(variable, env, namespace):
                env[variable.word("name")] = value
        secrets = [source.word("secretRef", "name") for source in spec.maps("envFrom")]
        secrets += (variable.word("valueFrom", "secretKeyRef", "name") for variable in spec.maps("env"))

        def command(key: str) -> list[Text] | None:
            return [_expanded(word, env) for word in spec.texts(key)] or None

        return Container(
            name=spec.word("name"),
            origin=spec.at.place,
            image=spec.text("image") or Text(""),
            env=env,
            shared=shared,
            missing=tuple(missing),
            secrets=tuple(f"Secret {name}" for name in secrets if name),
            entrypoint=command("command"),
            arguments=command("args"),
            workdir=spec.word("workingDir") or "/",
            # An init container's files come first: it often copies or renders them into a shared folder.
            mounts=(*prepared, *self._mounts(spec, pod, namespace)),
            ports=tuple(port.word("containerPort") for port in spec.maps("ports")),
        )

    def _variable(self, variable: Map, env: Env, namespace: str) -> Text | None:
        name, source = variable.word("name"), variable.map("valueFrom")
        kind, reference = _reference(source, "configMapKeyRef", "secretKeyRef")
        if not source:
            value = variable.text("value") or variable.at.saying("")
            return _expanded(structs.replace(value, key=name), env)
        at = structs.replace(variable.at, key=name)
        if not reference:
            return hole(f"{name} is set when the pod starts", at)
        entries = self._entries(kind, reference.word("name"), namespace)
        if entries and reference.word("key") in entries:
            return entries[reference.word("key")]
        if entries is not None and reference.word("optional") == "true":
            return None
        return hole(f"{name} comes from {kind} {reference.word('name')}, which is not in these files", at)

    def _mounts(self, container: Map, pod: Map, namespace: str) -> Iterator[Mount]:
        volumes = {volume.word("name"): volume for volume in pod.maps("volumes")}
        for mount in container.maps("volumeMounts"):
            volume, target = volumes.get(mount.word("name"), Map()), join("/", mount.word("mountPath"))
            for source in volume.maps("projected", "sources") or [volume]:
                kind, reference = _reference(source, "configMap", "secret")
                entries = self._entries(kind, reference.word("name") or reference.word("secretName"), namespace)
                if reference and entries is None:
                    yield Mount(target, None)
                renamed = {item.word("key"): item.word("path") for item in reference.maps("items")}
                for key, content in (entries or {}).items():
                    path = renamed.get(key, "" if renamed else key)
                    if path and mount.word("subPath") in ("", path):
                        yield Mount(target if mount.word("subPath") else join(target, path), content)

    def _scale(self, resource: Map) -> Mapping[str, Value[Any]]:
        kind, spec = resource.word("kind"), resource.map("spec")
        if kind == "ScaledJob":
            return one_off(_count(spec, "maxReplicaCount", Value(100, _KEDA)))
        if kind in ("Job", "CronJob"):
            job = spec.map("jobTemplate", "spec") or spec
            if (suspend := spec.text("suspend")) and suspend.true:
                return one_off(Value(0, suspend.origin()))
            at_once = _count(job, "parallelism", Value(1, _DEFAULT))
            in_all = _count(job, "completions", at_once)
            return one_off(in_all if in_all.known and in_all.value < at_once.value else at_once)
        if kind == "DaemonSet":
            return {"replicas": unknown(1, "a DaemonSet runs on every node")}
        scale: dict[str, Value[Any]] = {
            "replicas": _count(spec, "instances" if kind == "Pooler" else "replicas", Value(1, _DEFAULT))
        }
        _, name, namespace = identity(resource)
        scaler = self._find("scaler", name, namespace) or self._find("scaler", resource.word(ALIAS) or name, namespace)
        if scaler and scaler.word("spec", "scaleTargetRef", "kind") in (kind, "", "Deployment"):
            bounds = scaler.map("spec")
            if scaler.word("kind") == "ScaledObject":
                least = _count(bounds, "minReplicaCount", Value(0, _KEDA))
                most = _count(bounds, "maxReplicaCount", Value(100, _KEDA))
            else:
                least = _count(bounds, "minReplicas", Value(1, _DEFAULT))
                most = _count(bounds, "maxReplicas", unknown(1, "the autoscaler has no maxReplicas"))
            scale = {"replicas": least, "max_replicas": Value(max(most.value, least.value), most.origin)}
        if kind in ("Deployment", "DeploymentConfig", "Rollout", "Pooler"):
            scale["max_surge"] = _surge(spec.map("deploymentStrategy" if kind == "Pooler" else "strategy"))
        return scale


def _is_modelled(resource: Map) -> bool:
    is_a_test = "test" in resource.word("metadata", "annotations", "helm.sh/hook")
    return (resource.word("kind") in _PODS and not is_a_test) or "cnpg.io" in resource.word("apiVersion")


def _awaited(init: Container) -> list[str]:
    """The hosts that an init container waits for."""
    script = " ".join(shell.expand(word, init.env).value for word in init.command)
    return _WAIT.findall(script.replace('"', "").replace("'", ""))


def _template(resource: Map) -> Map:
    return resource.map(*_PODS[resource.word("kind")])


def _reference(source: Map, config_map: str, secret: str) -> tuple[str, Map]:
    return ("Secret", source.map(secret)) if secret in source else ("ConfigMap", source.map(config_map))


def _decoded(value: Text) -> Text:
    try:
        text = base64.b64decode(value.value.strip(), validate=True).decode()
    except ValueError:
        return hole(f"{value.key} in its Secret is not base64 text", value)
    # `source` keeps every line of a decoded file on the one line that the manifest has for it.
    return structs.replace(value, value=text.removesuffix("\n"), source=" ")


def _expanded(text: Text, env: Env) -> Text:
    return text.substituted(_VARIABLE, lambda match: env.get(match[1]) or text.group(match))


def _count(spec: Map, key: str, default: Value[int]) -> Value[int]:
    return given.count(0, 100_000) if (given := spec.text(key)) else default


def _surge(strategy: Map) -> Value[Any]:
    if (kind := strategy.text("type")) and kind.value == "Recreate":
        return Value(0, kind.origin())
    if "blueGreen" in strategy:
        return Value("100%", strategy.map("blueGreen").at.place)
    ways = (strategy.text(key, "maxSurge") for key in ("rollingUpdate", "rollingParams", "canary"))
    if not (surge := next(filter(None, ways), None)):
        return Value("25%", _DEFAULT)
    try:
        return Value(Surge().parse(surge.value), surge.origin())
    except ValueError:
        return surge.count(0, 100_000)


def _routes(service: Map, by_label: Mapping[tuple[str, str], list[tuple[str, Map]]]) -> Iterator[Route]:
    _, name, namespace = identity(service)
    selector = [(label, value.value) for label, value in service.strings("spec", "selector").items()]
    candidates = min((by_label.get(term, []) for term in selector), key=len, default=[])
    selected = [
        (workload, resource)
        for workload, resource in candidates
        if all(_template(resource).word("metadata", "labels", label) == value for label, value in selector)
    ]
    # Kustomize may be what adds the labels, so a Service that selects nothing is taken to be its namesake's.
    for workload, resource in selected or by_label.get(("", name), []):
        if namespace and identity(resource)[2] not in (namespace, ""):
            continue
        containers = _template(resource).maps("spec", "containers")
        named = {port.word("name"): port.word("containerPort") for one in containers for port in one.maps("ports")}
        for port in service.maps("spec", "ports"):
            target = port.word("targetPort") or port.word("port")
            yield Route(workload, _port(port.word("port")), _port(named.get(target, target)))
        yield Route(workload)


def _port(word: str) -> int | None:
    return int(word) if re.fullmatch(r"[0-9]{1,5}", word) else None


def _add_routes(deployment: Deployment, host: str, namespace: str, routes: list[Route]) -> None:
    if routes:
        deployment.routes[f"{host}.{namespace}"] = routes
        deployment.routes.setdefault(host, routes)
