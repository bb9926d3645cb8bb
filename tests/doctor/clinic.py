"""Real servers to provoke, and a doctor with the least rights that it asks for."""

import sys
import time

import click
import psycopg

from benchmarks.doctor_traffic import Traffic
from pgweir.doctor import Doctor
from pgweir.lab.servers import ADMIN, PgBouncer
from pgweir.report import text
from pgweir.report.doctor import render

PROXY = [sys.executable, "-m", "pgweir", "proxy"]
SETTINGS = {"pool_mode": "transaction", "default_pool_size": 2, "max_client_conn": 400, "stats_users": "monitor"}


def until(condition, explain=lambda: "it never happened"):
    give_up = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < give_up, explain()
        time.sleep(0.05)
    return result


def found(diagnosis, rule, severity=None):
    return [one for one in diagnosis.report.findings if one.rule == rule and severity in (None, one.severity)]


def errors(diagnosis):
    return {one.rule for one in diagnosis.report.findings if one.severity == "error"}


def said(*findings):
    """As a user reads them, on one line."""
    return " ".join(click.unstyle(" ".join(map(text.finding, findings))).split())


def shown(diagnosis):
    return click.unstyle(render("text", diagnosis))


def advises_a_larger_pool(diagnosis):
    return any("raise" in one.help and "pool_size" in one.help for one in diagnosis.report.findings) or bool(
        found(diagnosis, "pool-below-demand")
    )


class Clinic:
    def __init__(self, postgres, started):
        self.postgres, self.poolers, self._started = postgres, [], started

    def pooler(self, settings=None, **options):
        self.poolers.append(PgBouncer(self.postgres, SETTINGS | (settings or {}), **options))
        return self._started.enter_context(self.poolers[-1])

    def connect(self, to, query=None, **login):
        connection = psycopg.connect(to.dsn(**login), autocommit=True, prepare_threshold=None)
        self._started.callback(connection.close)
        if query:
            connection.execute(query)
        return connection

    def send(self, to, query, clients=1, **login):
        """Clients that ask, and do not wait for their answer."""
        connections = [self.connect(to, **login) for _ in range(clients)]
        for connection in connections:
            connection.pgconn.send_query(query.encode())
        return connections

    def traffic(self, to, *load, user="app", **more):
        return self._started.enter_context(Traffic(to.dsn(user), *load, **more))

    def doctor(self, role="monitor", poolers=True, duration=1.0, **options):
        """With no `role`, it does not look at PostgreSQL."""
        consoles = [pooler.dsn("monitor") for pooler in self.poolers] * poolers
        return Doctor(role and self.postgres.dsn(role), consoles, duration=duration, timeout=30, **options)

    def diagnose(self, *rules, when=lambda diagnosis: True, **options):
        """The first diagnosis with all of `rules`, for which `when` holds."""
        with self.doctor(**options) as doctor:
            return first(doctor, *rules, when=when)

    def arguments(self, duration="200ms"):
        consoles = [word for pooler in self.poolers for word in ("--pgbouncer", pooler.dsn("monitor"))]
        return ["doctor", "--postgres", self.postgres.dsn("monitor"), *consoles, "--duration", duration]


def first(doctor, *rules, when=lambda diagnosis: True):
    def fitting():
        diagnosis = doctor.diagnosis()
        # The test's own earlier connections take a moment to leave the server.
        settled = not any(one.user in (ADMIN, "monitor") for one in diagnosis.live.slots)
        return settled and all(found(diagnosis, rule) for rule in rules) and when(diagnosis) and diagnosis

    return until(fitting, lambda: shown(doctor.diagnosis()))
