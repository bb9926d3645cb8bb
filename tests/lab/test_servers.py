import psycopg
import pytest

from pgweir.lab.programs import find_postgres
from pgweir.lab.sandbox import LabError
from pgweir.lab.servers import PgBouncer, Postgres


def test_a_role_reaches_its_database_through_the_pooler(postgres, make_pgbouncer):
    bouncer = make_pgbouncer(postgres, {"pool_mode": "transaction"}, databases={"alias": "dbname=other pool_size=3"})
    with psycopg.connect(bouncer.dsn("alice", "alias")) as connection:
        connection.execute("CREATE TABLE scratch ()")
        assert connection.execute("SELECT current_user, current_database()").fetchone() == ("alice", "other")
        connection.rollback()
    assert [row["pool_size"] for row in bouncer.console("SHOW DATABASES") if row["name"] == "alias"] == [3]


def test_passwords_and_tls_hold_at_both_layers_and_across_a_restart(make_postgres, make_pgbouncer):
    postgres = make_postgres(auth="scram-sha-256", tls=True)
    bouncer = make_pgbouncer(postgres, auth="md5", tls=True)
    for server in (postgres, bouncer):
        server.restart()
        psycopg.connect(server.dsn(sslmode="verify-full", sslrootcert=server.certificate)).close()
        with pytest.raises(psycopg.OperationalError, match="authentication failed"):
            psycopg.connect(server.dsn(password="wrong"))
    assert "password authentication failed" in postgres.log


def test_a_server_that_does_not_start_says_why_and_leaves_nothing(postgres_program):
    server = Postgres({"max_connections": "many"})
    with pytest.raises(LabError, match='invalid value for parameter "max_connections"'):
        server.__enter__()
    assert not server.folder.exists()


def test_a_port_that_was_taken_meanwhile_is_given_up(postgres, pgbouncer_program):
    server = Postgres()
    server.port = postgres.port
    with server, PgBouncer(server) as bouncer, psycopg.connect(bouncer.dsn()) as connection:
        assert connection.execute("SELECT inet_server_port()").fetchone()[0] == server.port != postgres.port


def test_a_folder_without_the_program_is_named(tmp_path):
    with pytest.raises(LabError, match="nor a folder that holds it"):
        find_postgres(tmp_path)
