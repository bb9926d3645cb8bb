"""A repository's files, sorted by what they are and joined into a stack for each alternative."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final

from msgspec import structs

from pgweir.readers.apps import images, variables
from pgweir.readers.apps.services import Applications, Running
from pgweir.readers.deploy import compose, dockerfile, kustomize, manifests, pgbouncer_images, postgres_images, procfile
from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container, Deployment, Workload
from pgweir.readers.distinct import distinct
from pgweir.readers.environments import rank_of
from pgweir.readers.join import Joiner
from pgweir.readers.loose_files import LooseFiles
from pgweir.readers.syntax.text import Text, hole
from pgweir.readers.tree import Tree, folder_of, name_of, upwards
from pgweir.stack import Stack

_LOCK_FILE: Final = re.compile(r"[.-]lock\.ya?ml$")
_SQL_PROXY: Final = re.compile(r"cloud-?sql-proxy|gce-proxy|alloydb-auth-proxy")


def read_repository(folders: Sequence[Path], texts: Mapping[str, str]) -> tuple[list[Stack], list[str]]:
    """The stacks, the likeliest to be production first, and what would explain there being none."""
    tree = Tree(folders, texts)
    stacks = _Repository(tree).stacks()
    if not stacks and tree.set_aside:
        tree = Tree(folders, texts, aside=True)
        stacks = _Repository(tree).stacks()
    elif tree.set_aside:
        shown = ", ".join(sorted(tree.set_aside, key=len)[:5]) + (", ..." if len(tree.set_aside) > 5 else "")
        tree.note("assumed", tree.roots[0], f"tests, examples and documentation are not deployed: {shown}")
    mentioned = {note.file for note in tree.notes} | {finding.file for finding in tree.findings}
    for file in sorted(tree.named - mentioned):
        if not stacks and file.endswith((".yaml", ".yml")):
            tree.documents(file)  # If it is broken, that is the better explanation.
        elif stacks:
            tree.note("skipped", file, "says nothing about PostgreSQL connections")
    notes, findings = tuple(tree.notes), tuple(tree.findings)
    stacks = [
        structs.replace(stack, notes=notes, findings=stack.findings + (() if index else findings))
        for index, stack in enumerate(stacks)
    ]
    skipped = [f"{note.file} {note.detail}" for note in notes if note.action == "skipped"]
    return stacks, [*(finding.message for finding in findings), *skipped]


class _Repository:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._applications = Applications(tree)
        self._loose = LooseFiles(tree, self._applications)

    def stacks(self) -> list[Stack]:
        deployments = list(self._deployments())
        containers = (one for each in deployments for workload in each.workloads for one in workload.containers)
        self._applications.projects.learn(containers)
        joiners = [self._join(deployment) for deployment in deployments]
        self._loose.attach(joiners)
        joiners = [joiner for joiner in joiners if joiner.certain]
        joiners.sort(
            key=lambda one: (not one.runs_services, rank_of(one.deployment.environment), -one.deployment.weight)
        )
        return distinct([joiner.stack() for joiner in (*joiners, *self._loose.joiners())])

    def _deployments(self) -> Iterator[Deployment]:
        tree = self._tree
        charts = {folder for folder, names in tree.inside.items() if "Chart.yaml" in names}
        found: dict[str, list[str]] = defaultdict(list)
        for file in tree.files:
            name = name_of(file)
            if file not in tree.named:
                if not name.endswith((".yaml", ".yml", "Kustomization", "Procfile")) or _LOCK_FILE.search(name):
                    continue
                if charts and charts.intersection(upwards(folder_of(file))):
                    continue
            if name in kustomize.NAMES or name == "Procfile":
                found["Procfile" if name == "Procfile" else "kustomize"].append(file)
            elif (text := tree.read(file)) and manifests.looks_like(text.value):
                found["kubernetes"].append(file)
            elif text and (compose.looks_like(text.value) or "compose" in name):
                found["compose"].append(file)
            elif text:
                manifests.note_unread(tree, text)
        for chart in sorted(charts):
            if charts.isdisjoint(list(upwards(chart))[1:]):
                tree.note("skipped", chart, f"is a Helm chart; run `helm template {chart} | pgweir check -`")
        yield from manifests.deployments(tree, found["kubernetes"], found["kustomize"])
        yield from compose.deployments(tree, found["compose"])
        yield from (procfile.deployment(tree, file) for file in found["Procfile"])

    def _join(self, deployment: Deployment) -> Joiner:
        tree, joiner = self._tree, Joiner(deployment)
        others: list[tuple[Workload, Container]] = []
        secrets: set[str] = set()
        for workload in deployment.workloads:
            for declared in workload.containers:
                declared = structs.replace(declared, build=self._applications.projects.known_build(declared))
                container = dockerfile.built(tree, declared)
                launch = Launch(tree, container)
                if pgbouncer_images.is_pooler(container, launch):
                    is_its_own = len(workload.containers) == 1 or "bouncer" in workload.name
                    name = workload.name if is_its_own else f"{workload.name}-{container.name}"
                    spare = deployment.files.get("pgbouncer.ini") or self._loose.only_ini
                    joiner.listen(pgbouncer_images.pooler(tree, name, container, launch, spare), workload)
                elif postgres_images.is_server(container, launch):
                    joiner.listen(postgres_images.server(tree, workload.name, container, launch), workload)
                    secrets.update(container.secrets)
                elif _SQL_PROXY.search(container.repository):
                    deployment.tunnels[workload.name] = _cloud_sql_host(container)
                elif images.keeps_no_pool(declared, container):
                    if variables.address_in(container.env):
                        tree.note("assumed", container.origin.file or "", f"{workload.name} keeps no pool")
                else:
                    others.append((workload, structs.replace(container, image=declared.image)))
        self._loose.add_unmounted(joiner)
        running = [
            # Sharing the server's Secret is as good a sign of connecting as depending on it.
            Running(workload, container, bool(secrets.intersection(container.missing) or joiner.dependencies(workload)))
            for workload, container in others
        ]
        is_published = "localhost" in deployment.routes
        for connected, workload in self._applications.in_containers(
            running, joiner.findings, is_published=is_published
        ):
            joiner.connect(connected, workload)
        return joiner


def _cloud_sql_host(proxy: Container) -> Text:
    """The instance that a Cloud SQL proxy serves, spelled as the folder of its socket."""
    for word in (*proxy.command, *proxy.env.values()):
        if match := re.search(r"(?<![\w.-])[\w.-]++:[a-z]++-[\w-]++:[\w-]++", word.value):
            return word.saying(f"/cloudsql/{match[0]}")
    return hole("its Cloud SQL instance is not named in these files")
