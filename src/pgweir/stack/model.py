"""The whole stack, and how its services, poolers and servers are joined."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

from msgspec import structs

from pgweir.stack.component import Component, Option, Setting, Table, Tables
from pgweir.stack.findings import Finding, Note
from pgweir.stack.forms import Count, Duration, Names, Number, Text
from pgweir.stack.pooler import Database, Pooler
from pgweir.stack.server import Server
from pgweir.stack.service import Service
from pgweir.stack.values import Value, assumed


class Goal(Component, frozen=True):
    """What every service must achieve."""

    p99 = Option(Duration(positive=True), "The highest 99th percentile of latency.")
    max_failures = Option(Number(1), "The highest share of requests that fail.")


class Ignore(Component, frozen=True):
    """A finding that the team has accepted."""

    rule = Option(Text(), "The rule's id; required.")
    subject = Option(Text(), "Only for this service, pooler or server.")
    reason = Option(Text(2000), "Why; required.")

    def contradictions(self) -> Iterator[tuple[str, str]]:
        for required in ("rule", "reason"):
            if required not in self.given or not self.given[required].value.strip():
                yield required, "is required to ignore a finding"


class Stack(Component, frozen=True):
    """One deployment. Where files describe alternatives (dev and prod), each is a stack, told apart by `name`."""

    findings: tuple[Finding, ...] = ()
    """What the readers found, such as lines that the real program would refuse."""
    notes: tuple[Note, ...] = ()

    format = Setting(Count(1, 1), assumed(1), "The version of this file format.")
    title = Option(Text(), "A heading for reports.")
    description = Option(Text(4096), "What the scenario shows, and what it assumes.")
    sources = Option(
        Names(), "Files and folders to read first. The tables below add to them or override them, by name."
    )
    environment = Option(Text(), "Which of the alternatives in `sources` to take, such as `prod`.")
    servers = Tables(Server, "PostgreSQL servers.", key="postgres")
    poolers = Tables(Pooler, "Poolers. Leave them out for direct connections.", key="pgbouncer")
    services = Tables(Service, "Applications.", key="service")
    goal = Table(Goal, "What `plan` aims for, and `simulate` is judged by.")
    ignores = Tables(Ignore, "Findings to suppress.", key="ignore")

    @cached_property
    def targets(self) -> Mapping[str, Pooler | Server]:
        """Everything that can be connected to, by name."""
        return {target.name: target for target in self.servers + self.poolers}

    def target_of(self, service: Service) -> Pooler | Server | None:
        """What a service connects to, or None if that is not known."""
        return self._named(service.via, self.poolers or self.servers)

    def server_of(self, pooler: Pooler, entry: Database | None = None) -> Server | None:
        """What a pooler, or one of its database entries, connects to, or None if that is not known."""
        target = self._named((entry and entry.server) or pooler.server, self.servers)
        return target if isinstance(target, Server) else None

    def clients_of(self, target: Pooler | Server) -> tuple[Service, ...]:
        return self._clients.get(target.name, ())

    def replacing(self, *changed: Server | Pooler | Service) -> Self:
        """A copy in which these take the place of their namesakes."""
        new = {(type(part), part.name): part for part in changed}
        parts = {
            name: tuple(new.get((type(part), part.name), part) for part in self.parts[name])
            for name in ("servers", "poolers", "services")
            if name in self.parts
        }
        return structs.replace(self, parts={**self.parts, **parts})

    def scaled(self, load: float = 1.0, time: float = 1.0) -> Self:
        """A copy with so many times the load on every service, for so many times as long."""
        if load == time == 1:
            return self
        return self.with_(services=[service.with_(load=service.load.scaled(load, time)) for service in self.services])

    def _named(self, name: Value[str] | None, usual: tuple[Pooler | Server, ...]) -> Pooler | Server | None:
        if name:
            return self.targets.get(name.value) if name.known else None
        return usual[0] if len(usual) == 1 else None

    @cached_property
    def _clients(self) -> Mapping[str, tuple[Service, ...]]:
        clients: dict[str, list[Service]] = {}
        for service in self.services:
            if target := self.target_of(service):
                clients.setdefault(target.name, []).append(service)
        return {name: tuple(services) for name, services in clients.items()}
