"""pgbench's bank under every kind of disruption."""

import itertools
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg

from tests.proxy.rig import tool, until, value

TOTALS = """
    SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
           (SELECT sum(bbalance) FROM pgbench_branches), (SELECT sum(delta) FROM pgbench_history)
"""


class Tellers:
    """They run pgbench's transaction under a token, check that each reply carries it, and note each commit."""

    def __init__(self, proxy):
        self.proxy, self.tokens, self.acknowledged, self.stop = proxy, itertools.count(1), [], threading.Event()

    def work(self, name):
        while not self.stop.wait(0.01):
            with suppress(psycopg.OperationalError), self.proxy.connect(application_name=name) as connection:
                while not self.stop.is_set():
                    self.transfer(connection, name, next(self.tokens))

    def transfer(self, connection, name, token):
        connection.execute("BEGIN")
        for table, letter in (("accounts", "a"), ("tellers", "t"), ("branches", "b")):
            change = f"UPDATE pgbench_{table} SET {letter}balance = {letter}balance + %s WHERE {letter}id = 1"
            echo = value(connection, f"{change} RETURNING current_setting('application_name') || %s", token, str(token))
            assert echo == f"{name}{token}"
        connection.execute("INSERT INTO pgbench_history (delta, filler) VALUES (%s, 'teller')", [token])
        assert connection.execute("COMMIT").statusmessage == "COMMIT"
        self.acknowledged.append(token)

    def await_progress(self):
        enough = len(self.acknowledged) + 5
        until(lambda: len(self.acknowledged) >= enough)


def test_the_books_balance_after_killed_clients_killed_backends_reloads_and_a_crash(make_postgres, make_proxy):
    postgres, draw = make_postgres(), random.Random(1)
    proxy = make_proxy({"default_pool_size": 4, "server_login_retry": 0.1}, postgres)
    tool(postgres, "pgbench", "-i", "-I", "dtGp", postgres.dsn())
    tellers, pgbench = Tellers(proxy), postgres.program.path.with_name("pgbench")

    def kill_backends():
        postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app' LIMIT 2")

    def reload():
        proxy.settings["default_pool_size"] = draw.randint(2, 6)
        proxy.databases["*"] = f"application_name=v{draw.random()}"
        proxy.write_ini()
        proxy.process.send_signal(signal.SIGHUP)

    disruptions = [*[kill_backends, reload] * 3, postgres.restart, *[kill_backends, reload] * 3]
    with ThreadPoolExecutor(4) as threads:
        jobs = [threads.submit(tellers.work, name) for name in "abcd"]
        try:
            for disrupt, protocol in zip(disruptions, itertools.cycle(["simple", "extended", "prepared"])):
                command = [pgbench, "-n", "-M", protocol, "-c4", "-j4", "-T100", proxy.dsn()]
                crowd = postgres.sandbox.spawn(command, server=False, stderr=subprocess.DEVNULL)
                time.sleep(0.1)
                tellers.await_progress()
                disrupt()
                tellers.await_progress()
                crowd.kill()
        finally:
            tellers.stop.set()
            for job in jobs:
                job.result()
    until(lambda: proxy.pool()["cl_active"] == proxy.pool()["cl_waiting"] == proxy.pool()["sv_active"] == 0)
    assert len(set(postgres.sql(TOTALS, dbname="app")[0])) == 1
    history = postgres.sql("SELECT filler IS NULL, delta FROM pgbench_history", dbname="app")
    recorded = [token for by_pgbench, token in history if not by_pgbench]
    assert len(history) > len(recorded) == len(set(recorded))
    assert set(tellers.acknowledged) <= set(recorded)
