"""Live settings as a stack: the check's rules apply to it, and it is compared with the files."""

import pytest

from pgweir.readers.load import read_stacks
from tests.doctor.clinic import PROXY, errors, found, said

LINES = {"databases": {"app": "pool_size=7", "reports": "dbname=other pool_mode=session user=alice"}}


def drift(diagnosis):
    return [one.message for one in found(diagnosis, "config-drift")]


@pytest.mark.parametrize("clients", [0, 1])
@pytest.mark.parametrize(("size", "expected"), [(98, {"server-slots-exceeded"}), (97, set())])
def test_a_pool_beyond_the_servers_slots_is_an_error_before_it_fills(clinic, clients, size, expected):
    pooler = clinic.pooler(databases={"app": f"pool_size={size} user=app"})
    for _ in range(clients):
        clinic.connect(pooler, "SELECT 1")
    diagnosis = clinic.diagnose()
    assert (diagnosis.report.servers[0].claim.steady, errors(diagnosis)) == (size, expected)


def test_an_entry_that_nobody_uses_just_now_still_counts(clinic):
    pooler = clinic.pooler(databases={"app": "pool_size=50 user=app", "other": "pool_size=60 user=app"})
    clinic.connect(pooler, "SELECT 1")
    assert clinic.diagnose().report.servers[0].claim.steady == 110


def test_one_users_pool_size_is_not_given_to_the_next(clinic, pgbouncer_program):
    if pgbouncer_program.version < (1, 23):
        pytest.skip("a user has a pool size from PgBouncer 1.23")
    pooler = clinic.pooler(users={"alice": "pool_size=9"})
    for user in ("alice", "app"):
        clinic.connect(pooler, "SELECT 1", user=user)
    assert {pool.user: pool.pool_size for pool in clinic.diagnose().live.pools} == {"alice": 9, "app": 2}


def test_instances_add_up_and_each_has_its_own_pools(clinic):
    for _ in range(2):
        clinic.connect(clinic.pooler({"default_pool_size": 60}), "SELECT 1")
    clinic.connect(clinic.postgres, user="alice")
    diagnosis = clinic.diagnose()
    assert diagnosis.report.servers[0].claim.steady == 2 * 60 + 1
    assert len({pool.instance for pool in diagnosis.live.pools}) == 2


def test_instances_that_differ_are_not_taken_for_replicas(clinic):
    for size in (10, 30):
        clinic.connect(clinic.pooler({"default_pool_size": size}), "SELECT 1")
    assert clinic.diagnose().report.servers[0].claim.steady == 40


def test_an_entry_that_leads_to_another_server_claims_none_of_this_one(clinic, postgres):
    pooler = clinic.pooler(
        databases={"app": "user=app", "far": f"port={postgres.port} dbname=app pool_size=200 user=app"}
    )
    for database in ("app", "far"):
        clinic.connect(pooler, "SELECT 1", dbname=database)
    assert [budget.claim.steady for budget in clinic.diagnose().report.servers] == [2, 200]


@pytest.mark.parametrize("command", [(), PROXY], ids=["pgbouncer", "pgweir-proxy"])
def test_a_pooler_that_runs_its_file_has_not_drifted(clinic, command):
    settings = {"query_wait_timeout": 2.5, "server_lifetime": 600, "ignore_startup_parameters": "options,geqo"}
    pooler = clinic.pooler(settings, users={"alice": "max_user_connections=4"}, command=command, **LINES)
    assert drift(clinic.diagnose(files=read_stacks([pooler.ini]))) == []


def test_a_file_that_was_not_reloaded_and_a_console_set_are_drift(clinic):
    pooler = clinic.pooler(users={"alice": "pool_mode=session"}, **LINES)
    pooler.console("SET query_wait_timeout = 30")
    pooler.settings["default_pool_size"] = 25
    pooler.databases |= {"app": "pool_size=9", "new": ""}
    pooler.users["alice"] = "pool_mode=statement"
    pooler.write_ini()
    diagnosis = clinic.diagnose(files=read_stacks([pooler.ini]))
    who = f"PgBouncer at {pooler.host}:{pooler.port}"
    assert sorted(drift(diagnosis)) == [
        f"{who} has no entry for new",
        f"default_pool_size is 2 in {who}, but the files say 25",
        f"pool_mode of user alice is session in {who}, but the files say statement",
        f"pool_size of database app is 7 in {who}, but the files say 9",
        f"query_wait_timeout is 30s in {who}, but the files leave it at 120s",
    ]
    line = pooler.ini.read_text().splitlines().index("default_pool_size = 25") + 1
    assert f"pgbouncer.ini:{line}" in said(*found(diagnosis, "config-drift"))


def test_postgresql_is_compared_with_its_conf(clinic, tmp_path):
    (tmp_path / "postgresql.conf").write_text("max_connections = 200\nstatement_timeout = 30s\nwork_mem = 1GB\n")
    who = f"PostgreSQL at {clinic.postgres.host}:{clinic.postgres.port}"
    assert drift(clinic.diagnose(files=read_stacks([tmp_path]))) == [
        f"max_connections is 100 in {who}, but the files say 200",
        f"statement_timeout is 0s in {who}, but the files say 30s",
    ]


def test_the_doctors_own_session_settings_are_not_taken_for_the_servers(clinic, tmp_path):
    (tmp_path / "postgresql.conf").write_text("max_connections = 100\n")
    clinic.postgres.sql("ALTER ROLE monitor SET statement_timeout = '1min'")
    try:
        diagnosis = clinic.diagnose(files=read_stacks([tmp_path]))
    finally:
        clinic.postgres.sql("ALTER ROLE monitor RESET statement_timeout")
    assert drift(diagnosis) == []
    assert "has its own statement_timeout" in " ".join(diagnosis.live.unseen)
