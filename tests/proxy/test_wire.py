"""Random conversations, with PostgreSQL itself as the judge; and damaged ones, which may end only themselves."""

import itertools
import random
import socket
from contextlib import ExitStack, suppress

import pytest

from tests.proxy.rig import (
    EXECUTE,
    FLUSH,
    SYNC,
    Raw,
    Tap,
    bind,
    errors,
    message,
    parse,
    query,
    rows,
    send_in_pieces,
    startup,
    until,
)

STATEMENTS = [
    *(f"SELECT {n}" for n in range(5)),
    "SELECT repeat('x', 70000)",
    "SELECT n FROM generate_series(1, 900) n",
    f"SELECT length('{'y' * 70000}')",
    "SELECT 1 / (n - 3) FROM generate_series(1, 5) n",
    "COPY (SELECT generate_series(1, 50)) TO STDOUT",
    "DO $$BEGIN RAISE NOTICE 'note'; END$$",
    "",
]
COPY_IN = "COPY proxy_sink FROM STDIN"


class Talker:
    """Makes up what one client sends. It names only statements that it has, since the proxy hangs up on others."""

    def __init__(self, draw):
        self.draw, self.count = draw, itertools.count()
        self.known, self.new = [], []

    def batch(self):
        """The bytes of a few pipelined requests, and how many of them ReadyForQuery answers."""
        kinds = [self.simple, self.prepare, self.extended, self.extended, self.extended, self.copy]
        requests = [self.draw.choice(kinds)() for _ in range(self.draw.randint(1, 3))]
        if self.draw.random() < 0.2:
            # Only one, since in a failed transaction a remembered Parse succeeds, and the error comes a step later.
            requests = [query("BEGIN"), requests[0], query("ROLLBACK")]
        else:
            self.known += self.new
        self.new = []
        return b"".join(requests), len(requests)

    def simple(self):
        return query(self.draw.choice([*STATEMENTS, "nonsense"]))

    def prepare(self):
        self.new.append(name := f"s{next(self.count)}")
        return parse(name, self.draw.choice(STATEMENTS)) + SYNC

    def extended(self):
        return b"".join(self.step() for _ in range(self.draw.randint(0, 4))) + SYNC

    def step(self):
        draw, fresh = self.draw, f"once{next(self.count)}"
        steps = [
            parse("", draw.choice(STATEMENTS)) + bind("") + message("D", b"P", "") + EXECUTE,
            parse(fresh, draw.choice([*STATEMENTS, "nonsense"])) + bind(fresh) + EXECUTE + message("C", b"S", fresh),
            FLUSH,
        ]
        if self.known:
            name = draw.choice(self.known)
            steps += [bind(name) + EXECUTE, bind(name) + message("E", "", (7).to_bytes(4)), message("D", b"S", name)]
        return draw.choice(steps)

    def copy(self):
        data = message("d", self.draw.choice([b"1\n", b"2\n" * 9000, b"bad\n"]))
        return query(COPY_IN) + data + self.draw.choice([message("c"), message("f", "never mind")])


@pytest.fixture(scope="module", autouse=True)
def sink(postgres):
    postgres.sql("CREATE TABLE proxy_sink (n int); GRANT ALL ON proxy_sink TO app", dbname="app")
    yield
    postgres.sql("DROP TABLE proxy_sink", dbname="app")


def answers(client, count):
    """Errors come without the line of PostgreSQL's source, since a hidden Parse may meet what a Bind would have."""
    replies = (reply for _ in range(count) for reply in client.read())
    return [errors([reply]) if reply[0] == "E" else reply for reply in replies]


@pytest.mark.parametrize("seed", range(3))
def test_replies_are_postgresqls_own_however_the_bytes_are_split(postgres, make_proxy, seed):
    draw, cuts = random.Random(seed), random.Random(seed)
    with ExitStack() as held:
        tap = held.enter_context(Tap(postgres, lambda sock, chunk: send_in_pieces(sock, chunk, cuts)))
        settings = {"default_pool_size": 2, "max_prepared_statements": 3, "server_round_robin": 1, "min_pool_size": 2}
        proxy = make_proxy(settings, databases={"app": f"port={tap.port}"})
        clients = [(Talker(draw), held.enter_context(Raw(postgres)), held.enter_context(Raw(proxy))) for _ in range(3)]
        for turn in range(150):
            talker, direct, proxied = draw.choice(clients)
            request, count = talker.batch()
            direct.send(request)
            send_in_pieces(proxied.socket, request, draw)
            assert answers(proxied, count) == answers(direct, count), f"seed {seed}, turn {turn}"


def test_a_statement_whose_hidden_parse_was_skipped_is_there_for_the_next_request_in_the_pipeline(make_proxy):
    with Raw(make_proxy({"max_prepared_statements": 1})) as client:
        client.ask(parse("kept", "SELECT 1") + parse("displacing", "SELECT 2") + SYNC)
        run = bind("kept") + EXECUTE + SYNC
        assert errors(client.ask(parse("", "nonsense") + run + run))[0][0] == "42601"
        assert rows(client.read()) == ["1"]


def damaged(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(min(len(data), draw.choice([12, 80, len(data)])) or 1)
        data[at : at + draw.randint(0, 4)] = draw.choice([b"", b"\0", b"\xff" * 4, bytes(4), draw.randbytes(3)])
    return bytes(data)


def send_and_drain(client, data):
    with client, suppress(OSError):
        client.send(data)
        client.socket.shutdown(socket.SHUT_WR)
        while client.socket.recv(1 << 16):
            pass


def test_damaged_requests_end_only_their_own_connections(make_proxy):
    draw, proxy = random.Random(1), make_proxy({"default_pool_size": 3})
    with Raw(proxy) as bystander:
        bystander.ask(query("BEGIN"))
        for turn in range(150):
            send_and_drain(Raw(proxy), damaged(Talker(draw).batch()[0], draw))
            assert bystander.value(f"SELECT {turn}") == str(turn)
    until(lambda: proxy.pool()["cl_active"] == proxy.pool()["sv_active"] == 0)


def test_damaged_logins_end_only_their_own_connections(make_proxy):
    draw, proxy = random.Random(2), make_proxy(auth="scram-sha-256", tls=True)
    first = b"n,,n=,r=abcdef"
    login = [
        message("", (80877103).to_bytes(4)),
        startup(options="-c timezone=UTC"),
        message("p", "SCRAM-SHA-256", len(first).to_bytes(4), first),
        message("p", b"c=biws,r=abcdef,p=" + b"A" * 43 + b"="),
    ]
    for _ in range(600):
        parts = login[draw.random() < 0.9 :]
        chosen = draw.choice(parts)
        send_and_drain(Raw(proxy, login=False), b"".join(damaged(it, draw) if it is chosen else it for it in parts))
    proxy.connect().close()
    until(lambda: len(proxy.console("SHOW CLIENTS")) == 1)


def test_damaged_replies_do_not_break_the_proxy(postgres, make_proxy):
    draw, harm = random.Random(3), [0.15]

    def deliver(sock, chunk):
        if draw.random() < harm[0]:
            sock.sendall(damaged(chunk, draw))
            raise ConnectionError  # Or both ends could wait for the other.
        sock.sendall(chunk)

    with Tap(postgres, deliver) as tap:
        proxy = make_proxy({"server_login_retry": 0}, databases={"app": f"port={tap.port}"})
        talk = random.Random(3)
        for _ in range(120):
            request, count = Talker(talk).batch()
            with suppress(OSError, ValueError), Raw(proxy) as client:
                client.send(request)
                for _ in range(count):
                    client.read()
        harm[0] = 0
        proxy.console("RECONNECT")

        def served():
            with suppress(OSError), Raw(proxy) as client:
                return ("D", b"\0\1\0\0\0\0017") in client.ask(query("SELECT 7"))

        until(served)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"Q\0\0\0\3", "bad packet header"),
        (b"Q\xff\xff\xff\xff", "bad packet header"),
        (message("?"), "unknown pkt"),
        (message("B", b"no end"), "bad packet"),
        (parse("s", "SELECT 1") * 2, "prepared statement name is already in use"),
        (b"P\x10\0\0\0s\0" + bytes(70_000), "prepared statement is too large"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_malformed_message_is_named_and_ends_its_connection(proxy, data, text):
    with Raw(proxy) as client:
        client.send(data)
        assert errors(client.rest()) == [("08P01", text)]
