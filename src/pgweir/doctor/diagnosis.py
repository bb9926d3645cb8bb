"""From traces to a diagnosis."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Final, Literal

from msgspec import structs

from pgweir.analysis import check
from pgweir.analysis.rules.registry import RANK
from pgweir.analysis.words import duration, listed, number, plural
from pgweir.doctor import drift, holders, limits, settings, waste
from pgweir.doctor.model import Model, live
from pgweir.doctor.records import Diagnosis, Live, PoolFigures, Slots
from pgweir.doctor.samples import Backend, Trace
from pgweir.doctor.scene import Instance, Pool, Scene
from pgweir.stack import UNLIMITED, Finding, InputError, Severity, Stack

_SYMPTOMS: Final[Sequence[Callable[[Scene], Iterator[Finding]]]] = (
    limits.unreachable,
    limits.server_full,
    limits.queueing,
    limits.client_cap,
    limits.saturated,
    holders.lock_waits,
    holders.idle_in_transaction,
    holders.idle_sessions,
    holders.stranded_locks,
    holders.orphans,
    waste.churn,
    waste.statement_misses,
)
_SIZING: Final = ("pool-below-demand", "pool-near-demand")
_ABOUT_SIZES: Final = ("cap-never-binds", "reserve-never-opens")
"""Their help is to raise a pool's size, though they know nothing of its load."""


def diagnosis(traces: Sequence[Trace], alternatives: Sequence[Stack] = (), cores: int | None = None) -> Diagnosis:
    """`alternatives` are the stacks that the repository describes."""
    if all(trace.failure and trace.failure.kind == "refused" and not trace.settings for trace in traces):
        refusals = (f"{one.label}: {one.failure.text}; {limits.login_help(one)}" for one in traces if one.failure)
        raise InputError("\n".join(refusals))
    written = [server.cores for files in alternatives[:1] for server in files.servers]
    scene = Scene(traces, live(cores) if cores else written[0] if len(written) == 1 else None)
    files = drift.closest(scene, alternatives) if alternatives else None
    symptoms = [finding for symptom in _SYMPTOMS for finding in symptom(scene)]
    model = Model(scene)
    stack = structs.replace(model.to_check(), findings=tuple(symptoms))
    if files:
        poolers = [drift.located(pooler, files.poolers) for pooler in stack.poolers]
        stack = stack.replacing(*poolers, *(drift.located(server, files.servers) for server in stack.servers[:1]))
        stack = structs.replace(stack, findings=(*symptoms, *drift.drift(scene, files)), notes=files.notes)
        stack = stack.with_(ignores=files.ignores)
    report = check(stack)
    findings = sorted(_as_seen(scene, report.findings), key=lambda finding: RANK[finding.severity])
    layer, verdict = _verdict(scene, symptoms)
    return Diagnosis(
        live=Live(
            verdict=verdict,
            layer=layer,
            seconds=round(scene.seconds, 2),
            programs={instance.label: instance.pooler.program for instance in scene.instances}
            | ({scene.postgres.label: scene.server.program} if scene.postgres and scene.activities else {}),
            pools=sorted(map(_figures, scene.pools), key=lambda pool: (-pool.waiting, -pool.busy, -pool.clients)),
            slots_in_use=len(scene.now.backends) if scene.activities else None,
            slots_usable=scene.server.usable if scene.activities else None,
            slots=_slots(scene),
            unseen=[*_unseen(scene), *(drift.uncompared(scene, files) if files else ())],
        ),
        report=structs.replace(report, findings=findings),
        scenario=model.to_simulate(files),
    )


def _as_seen(scene: Scene, findings: Sequence[Finding]) -> Iterator[Finding]:
    """The check's findings, in the light of the samples."""
    harmed = [pool for pool in scene.pools if pool.cause == "demand"]
    for finding in findings:
        # These two ask for an edit to a scenario, which only `check` would heed.
        if finding.rule == "ignore-unused" or (finding.rule, finding.severity) == ("claim-incomplete", Severity.NOTE):
            continue
        about = [pool for pool in harmed if " {}/{},".format(*pool.pair) in finding.message]
        if finding.rule == "pool-below-demand" and about:
            served = number(sum(pool.flow.served for pool in about))
            seen = ("measured", f"{served}/s get a server; the demand is what callers would ask if none had to wait")
            finding = structs.replace(finding, severity=Severity.ERROR, workings=(*finding.workings, seen))
        if finding.rule in _SIZING and any(pool.flow.queued and pool.blind for pool in scene.pools):
            finding = structs.replace(finding, help=limits.LOOK_INSIDE)
        if finding.rule in _ABOUT_SIZES and any(pool.faulty for pool in scene.pools):
            finding = structs.replace(finding, help="change no size until the cause of the queue is gone")
        yield finding


def _verdict(
    scene: Scene, symptoms: Sequence[Finding]
) -> tuple[Literal["application", "pooler", "server"] | None, str]:
    errors = [finding for finding in symptoms if finding.severity is Severity.ERROR]
    refusing = [one for one in errors if one.rule in ("server-unreachable", "server-full", "pooler-unreachable")]
    sentences = [f"{finding.message[0].upper()}{finding.message[1:]}." for finding in refusing[:2]]
    if queues := sorted((pool for pool in scene.pools if pool.cause), key=lambda pool: -pool.flow.waiting):
        worst = queues[0]
        more = f" So do those of {plural(len(queues) - 1, 'other pool')}." if queues[1:] else ""
        wait = f"clients of {worst.label} wait up to {duration(worst.flow.oldest)}, because {limits.why(worst)}."
        return "pooler", " ".join([*sentences, f"The queue is at the pooler: {wait}{more}"])
    if refusing:
        return "server" if refusing[0].rule.startswith("server") else "pooler", " ".join(sentences)
    for finding in symptoms:
        if finding.rule == "client-cap-reached" and finding in errors:
            return "pooler", f"The pooler is turning clients away: {finding.message}."
        if finding.rule in ("lock-wait", "server-saturated"):
            return "server", f"The queue is inside PostgreSQL: {finding.message}."
    for pool in sorted(scene.pools, key=lambda pool: -pool.flow.busy):
        clients = pool.gauges[-1].clients
        if pool.flow.queued >= 0.5:
            return "pooler", (
                f"The queue is at the pooler, and moves quickly: {pool.label} is full, with"
                f" {number(pool.flow.waiting)} waiting on average and none for more than {duration(pool.flow.oldest)}."
            )
        if clients and pool.flow.busy >= 0.9 * clients and pool.flow.served and not pool.session:
            return "application", (
                f"Nothing queues at the pooler, but all {number(clients)} clients of {pool.label} are busy: if callers"
                " wait, it is in the application's own pool."
            )
    layers = ["at the pooler"] * bool(scene.instances) + ["in PostgreSQL"] * bool(scene.activities)
    return None, f"No queue stands {' or '.join(layers)}."


def _figures(pool: Pool) -> PoolFigures:
    seen, now, size = pool.flow, pool.gauges[-1], pool.rules.pool_size.value
    return PoolFigures(
        instance=pool.instance.label,
        database=now.database,
        user=now.user,
        pool_mode=now.pool_mode,
        pool_size=size if size < UNLIMITED else None,
        clients=now.clients,
        servers=now.servers,
        busy=round(seen.busy, 2),
        waiting=round(seen.waiting, 2),
        arrivals_per_s=round(seen.arrivals, 2),
        served_per_s=round(seen.served, 2),
        hold_ms=seen.hold and round(seen.hold * 1000, 3),
        wait_ms=seen.wait and round(seen.wait * 1000, 3),
        longest_wait_ms=round(seen.oldest * 1000, 3),
        shared=seen.shared,
        cause=pool.cause,
    )


def _slots(scene: Scene) -> list[Slots]:
    groups: dict[tuple[str, str, str], list[Backend]] = defaultdict(list)
    for backend in scene.now.backends.values():
        groups[backend.usename, backend.application_name, backend.address].append(backend)
    return [
        Slots(
            user=user,
            application=application,
            address=address,
            total=len(backends),
            active=sum(backend.state == "active" for backend in backends),
            idle=sum(backend.state == "idle" for backend in backends),
            idle_in_transaction=sum(backend.idle_in_transaction for backend in backends),
            pooled=sum(backend.pid in scene.pool_of and backend.pid not in scene.dropped for backend in backends),
        )
        for (user, application, address), backends in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]


def _unseen(scene: Scene) -> Iterator[str]:
    for trace in scene.traces:
        if len({pulse.run for pulse in trace.pulses} | {activity.run for activity in trace.activities}) > 1:
            yield f"{limits.title(trace)} went away and came back, so a part of the time is missing."
    inside = "locks, orphaned backends and the server's slots"
    if not (scene.postgres and scene.activities):
        yield f"PostgreSQL was not read, so {inside} are not known."
    elif (login := scene.postgres.settings["login"][0])["sees_all"] != "t":
        yield (
            f"{login['name']} lacks pg_monitor, so other roles' states, addresses, lock waits and orphaned backends"
            f" are hidden: GRANT pg_monitor TO {login['name']}."
        )
    elif blind := [pool.label for pool in scene.pools if pool.flow.busy >= 1 and pool.blind]:
        yield f"The backends of {listed(blind)} are not on this PostgreSQL, so their locks are not known."
    if scene.postgres and (masked := settings.masked_settings(scene.postgres)):
        yield f"The doctor's login has its own {listed(masked)}, which hides the server's."
    if not scene.instances:
        yield "No pooler was read, so its queue, rates and waits are not known."
    yield from dict.fromkeys(text for instance in scene.instances for text in _unseen_in_version(scene, instance))


def _unseen_in_version(scene: Scene, instance: Instance) -> Iterator[str]:
    pooler, trace = instance.pooler, instance.trace
    totals = trace.pulses[-1].totals.values()
    if pooler.max_prepared_statements.value and any(row.total_bind_count is None for row in totals):
        yield f"{pooler.program} does not count prepared statements' cache misses."
    if "max_user_connections" not in settings.user_settings(trace):
        yield f"{pooler.program} does not show the max_user_connections of a line in [users]."
    users = {pool.pair[1] for pool in scene.pools if pool.instance is instance}
    if doubtful := sorted(users & settings.doubtful_users(trace, pooler)):
        yield f"{pooler.program} hides whether {listed(doubtful)} has a pool size of its own; none is assumed."
