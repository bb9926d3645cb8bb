"""Passwords, TLS, and what a client can do before it has logged in."""

import hashlib
import re

import psycopg
import pytest

from pgweir.lab.servers import ADMIN, Postgres, password_of
from tests.proxy.rig import Raw, errors, message, startup, until, value

SSL_REQUEST = message("", (80877103).to_bytes(4))
ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def strict(postgres_program):
    with Postgres(roles=["app", "alice"], auth="scram-sha-256", tls=True) as server:
        yield server


def refusal(proxy, user="app", dbname="app", **options):
    with pytest.raises(psycopg.OperationalError) as caught:
        proxy.connect(user, dbname, **options)
    return re.sub(r"(?s).*failed: ", "", str(caught.value), count=1)


def store(proxy, **secrets):
    """Replace the auth file, but for the administrator."""
    lines = (f'"{user}" "{secret}"\n' for user, secret in (secrets | {ADMIN: password_of(ADMIN)}).items())
    proxy.settings["auth_file"].write_text("".join(lines))
    proxy.reload()


@pytest.mark.parametrize("method", ["plain", "md5", "scram-sha-256"])
def test_an_unknown_user_or_database_looks_like_a_wrong_password(strict, make_proxy, method):
    proxy = make_proxy(server=strict, auth=method, databases={"app": ""})
    with proxy.connect(require_auth=method.replace("plain", "password")) as connection:
        assert value(connection, "SELECT current_user") == "app"
    wrong = refusal(proxy, password="wrong")
    assert "authentication failed" in wrong
    assert refusal(proxy, "nobody") == refusal(proxy, dbname="absent", password="wrong") == wrong
    with Raw(proxy, login=False) as known, Raw(proxy, login=False) as unknown:
        assert known.ask(startup(), "R")[0][1][:4] == unknown.ask(startup(user="nobody"), "R")[0][1][:4]
    assert "no such database: absent" in refusal(proxy, dbname="absent")
    assert password_of("app") not in proxy.log


def test_a_scram_verifier_passes_through_to_the_server(strict, make_proxy):
    proxy = make_proxy(server=strict, auth="scram-sha-256")
    store(proxy, app=strict.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'app'")[0][0])
    with proxy.connect() as connection:
        assert value(connection, "SELECT current_user") == "app"


def test_an_md5_hash_serves_both_sides(make_postgres, make_proxy):
    proxy = make_proxy(server=make_postgres(auth="md5"), auth="md5")
    store(proxy, app="md5" + hashlib.md5(f"{password_of('app')}app".encode()).hexdigest())
    with proxy.connect() as connection:
        assert value(connection, "SELECT current_user") == "app"


def test_a_changed_auth_file_is_noticed_and_a_missing_one_locks_nobody_out(make_proxy):
    proxy = make_proxy(auth="md5")
    file = proxy.settings["auth_file"]
    text = file.read_text()
    file.unlink()
    until(lambda: "could not open auth_file" in proxy.log)
    proxy.connect().close()
    proxy.sandbox.write("next", text + '"newcomer" "secret"\n').rename(file)
    until(lambda: "newcomer" in [user["name"] for user in proxy.console("SHOW USERS")])


def test_a_token_far_longer_than_a_password_is_taken(make_proxy):
    proxy = make_proxy(auth="plain")
    store(proxy, app="t" * 60_000)
    proxy.connect(password="t" * 60_000).close()
    assert "authentication failed" in refusal(proxy, password="t" * 70_000)


def test_auth_query_follows_a_changed_password_at_once(strict, make_proxy):
    proxy = make_proxy({"auth_user": ADMIN}, strict, auth="scram-sha-256", logins=[])
    for password in ("changed", password_of("alice")):
        strict.sql(f"ALTER ROLE alice PASSWORD '{password}'")
        with proxy.connect("alice", password=password) as connection:
            assert value(connection, "SELECT current_user") == "alice"
    assert refusal(proxy, "alice", password="changed") == refusal(proxy, "x' OR true --")


def test_a_forced_user_takes_every_logins_place_and_its_refusal_is_passed_on(strict, make_proxy):
    entries = {"good": f"dbname=app user=app password={password_of('app')}", "bad": "dbname=app user=app password=no"}
    proxy = make_proxy(server=strict, databases=entries)
    with proxy.connect("alice", "good") as connection:
        assert value(connection, "SELECT current_user") == "app"
    assert 'password authentication failed for user "app"' in refusal(proxy, "alice", "bad")


def test_a_login_after_reconnect_learns_of_a_refusal_while_an_old_server_is_still_in_use(strict, make_proxy):
    proxy = make_proxy(server=strict)
    with proxy.connect() as holder:
        holder.execute("BEGIN")
        store(proxy, app="outdated")
        proxy.console("RECONNECT")
        assert 'password authentication failed for user "app"' in refusal(proxy)


def test_tls_is_verified_on_both_sides(strict, make_proxy):
    settings = {"server_tls_sslmode": "verify-full", "server_tls_ca_file": strict.certificate}
    proxy = make_proxy({**settings, "client_tls_sslmode": "require"}, strict, tls=True)
    for negotiation in ("postgres", "direct"):
        with proxy.connect(sslmode="verify-full", sslrootcert=proxy.certificate, sslnegotiation=negotiation) as client:
            assert value(client, ENCRYPTED)
            assert value(client, "SELECT %s::text", "x" * 3_000_000) == "x" * 3_000_000
    assert "SSL required" in refusal(proxy, sslmode="disable")
    with Raw(proxy, login=False) as smuggler:
        assert "unencrypted data" in errors(smuggler.ask(SSL_REQUEST + startup()))[0][1]
    proxy.settings |= {"server_tls_ca_file": proxy.certificate, "query_wait_timeout": 1}
    proxy.reload()
    with pytest.raises(psycopg.Error), proxy.connect() as client:
        client.execute("SELECT 1")
    until(lambda: "certificate verify failed" in proxy.log)


def test_a_server_without_tls_is_refused_where_tls_is_required(make_proxy):
    assert "server refused SSL" in refusal(make_proxy({"server_tls_sslmode": "require"}))


def test_a_client_certificate_names_its_user(make_proxy):
    proxy = make_proxy(databases={"app": "user=app"}, logins=["localhost", "app"], tls=True)
    proxy.settings |= {
        "auth_type": "cert",
        "client_tls_sslmode": "verify-full",
        "client_tls_ca_file": proxy.certificate,
    }
    proxy.restart()
    proof = {"sslmode": "require", "sslcert": proxy.certificate, "sslkey": proxy.sandbox.folder / "client.key"}
    proof["sslkey"].write_bytes(proxy.key.read_bytes())
    proof["sslkey"].chmod(0o600)
    proxy.connect("localhost", **proof).close()
    assert "certificate authentication failed" in refusal(proxy, "app", **proof)
    refusal(proxy, "localhost", sslmode="require")


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ((10_001).to_bytes(4), "bad packet header"),
        (b"GET / HTTP/1.1\r\n\r\n", "bad packet header"),
        (startup(2 << 16), "unsupported frontend protocol 2.0"),
        (startup(user=""), "no username supplied"),
        (startup(user="u" * 200), "username too long"),
        (startup(replication="database"), "replication connections are not supported"),
        (startup(work_mem="1GB"), "unsupported startup parameter: work_mem"),
        (startup(options="-c work_mem=1GB"), "unsupported startup parameter in options: work_mem"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_first_packet_is_refused_at_once(proxy, data, text):
    with Raw(proxy, login=False) as client:
        assert errors(client.ask(data)) == [("08P01", text)]


def test_a_newer_minor_protocol_is_answered_with_ours(proxy):
    with Raw(proxy, version=(3 << 16) + 2) as client:
        assert client.greeting[0] == ("v", (3 << 16).to_bytes(4) + bytes(4))
        assert client.value("SELECT 1") == "1"


def test_a_login_is_limited_in_size_and_in_time(make_proxy):
    proxy = make_proxy({"client_login_timeout": 2}, auth="scram-sha-256")
    with Raw(proxy, login=False) as silent, Raw(proxy, login=False) as wordy:
        wordy.ask(startup(), "R")
        assert errors(wordy.ask(b"p" + (5000).to_bytes(4))) == [("08P01", "password authentication failed")]
        assert errors(silent.rest()) == [("08P01", "client_login_timeout")]


def test_a_name_cannot_forge_a_line_of_the_log(proxy):
    Raw(proxy, user="x\nFORGED").close()
    assert "x\\nFORGED" in proxy.log
    assert "\nFORGED" not in proxy.log


def test_client_caps_refuse_at_once_but_leave_the_console(make_proxy):
    proxy = make_proxy({"max_client_conn": 2}, users={"alice": "max_user_client_connections=1"})
    with proxy.connect("alice"):
        assert "client connections exceeded (max_user_client_connections)" in refusal(proxy, "alice")
        with proxy.connect("bob"):
            assert "no more connections allowed (max_client_conn)" in refusal(proxy)
            assert len(proxy.console("SHOW CLIENTS")) == 3
