"""The reader against `postgres -C`, on generated files. The one on PATH is the judge, whatever its version."""

import os
import random
import subprocess

import pytest

from pgweir.lab.sandbox import Sandbox
from pgweir.readers.config_files import Disk, Source
from pgweir.readers.postgresql_conf import Conf
from pgweir.readers.postgresql_conf_keys import keys
from pgweir.stack import Basis, Origin, Value

FILES = int(os.environ.get("GENERATED_FILES", 60))

COUNTS = ["50", "'60'", "070", "0x40", "+55", "50.6", "'5e1'", "' 45 '", "52.5", "1.5e2"]
TIMES = ["0", "600", "5min", "'5 min'", "'1.5s'", "1500us", "2h", "'0.50001d'", "'.5s'", "0x10s", "2.5"]
SIZES = ["4096", "64MB", "'1 GB'", "'1.5GB'", "9000kB", "'70000000B'"]
SPELLINGS = {
    **dict.fromkeys(["max_connections", "port"], COUNTS),
    **dict.fromkeys(["superuser_reserved_connections", "reserved_connections"], ("0", "5", "'2'", "010")),
    **dict.fromkeys(["statement_timeout", "idle_session_timeout", "idle_in_transaction_session_timeout"], TIMES),
    **dict.fromkeys(["transaction_timeout", "client_connection_check_interval", "tcp_keepalives_idle"], TIMES),
    **dict.fromkeys(["work_mem", "effective_cache_size", "max_wal_size"], SIZES),
    "random_page_cost": ["1.1", ".5", "4", "'1e1'", "010"],
    "fsync": ["on", "OFF", "t", "'no'", "1", "of"],
    "log_statement": ["ddl", "'ALL'"],
    "cluster_name": ["main", "a.b.c", "a-b/c:d", "'it''s'", r"'a\101\'b'", "'# kept'", "''", "12ab"],
    "my.own": ["1", "'x'"],
}
SLIPS = ['"{}"', "{};", "{} {}", "'{}", "", "5m", "5S", "5 min", "1.5s", "-5", "09", "1e2", "1,000", "a.b", "o", "1tb"]
SLIPS += ["99999999999", "'5 m in'", "= {}", "'-.5'"]
JUNK = ["; note", "[section]", "bogus = 1", "a.b.c = 1", "include 'nowhere'", "include_dir 'nowhere'", "block_size = 8"]


class Writer:
    """Writes a file in which most lines are right, so that about half of the files load."""

    def __init__(self, seed, sandbox):
        self.random, self.sandbox, self.home = random.Random(seed), sandbox, f"case{seed}"
        self.slips = self.random.choice([0, 0.03, 0.08])

    def slip(self):
        return self.random.random() < self.slips

    def line(self, folder, depth):
        if self.slip():
            return self.random.choice(JUNK)
        if depth < 2 and self.random.random() < 0.15:
            return self.include(folder, depth + 1)
        if self.random.random() < 0.1:
            return self.random.choice(["", "#max_connections = 7", "include_if_exists = 'nowhere'"])
        name = self.random.choice(list(SPELLINGS))
        value = self.random.choice(SPELLINGS[name])
        if self.slip():
            value = self.random.choice(SLIPS).format(value, value)
        name = self.random.choice([name, name, name.upper()])
        return (
            name + self.random.choice(["=", " = ", " ", "\t=\t"]) + value + self.random.choice(["", " # 'note", "#x"])
        )

    def include(self, folder, depth):
        inner = f"d{self.random.randrange(10**9)}"
        for name in ("10.conf", "9.conf", ".hidden.conf", "other.txt"):
            self.write(f"{folder}/{inner}", name, depth, most=2)
        choices = [f"include_dir '{inner}'", f"INCLUDE = '{inner}/9.conf'", f"include_if_exists {inner}/other.txt"]
        return self.random.choice(choices)

    def write(self, folder, name, depth=0, most=8):
        (self.sandbox.folder / folder).mkdir(parents=True, exist_ok=True)
        lines = [self.line(folder, depth) for _ in range(self.random.randint(1, most))]
        text = self.random.choice(["\n", "\r\n", " \n  "]).join(lines)
        return self.sandbox.write(f"{folder}/{name}", "\ufeff" * self.slip() + text)

    def files(self):
        return self.write(self.home, "postgresql.conf"), self.write(self.home, "postgresql.auto.conf", most=2)


def postgres_says(program, sandbox, *arguments):
    """What it prints, or None if it fails."""
    child = sandbox.spawn([program.path, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    said = child.communicate()[0]
    return None if child.returncode else said.removesuffix("\n")


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


def test_the_reader_agrees_with_postgres_on_what_loads_and_on_every_value(postgres_program, sandbox):
    loaded = 0
    for seed in range(FILES):
        paths = Writer(seed, sandbox).files()
        conf = Conf(Value(postgres_program.version[0]), Disk(exact=True)).load(*map(Source.read, paths))
        arguments = ["-D", paths[0].parent]
        if seed % 5 == 0:
            conf.set("max_connections", "77", Origin(Basis.GIVEN))
            arguments += ["-c", "max_connections=77"]
        loads = postgres_says(postgres_program, sandbox, "-C", "port", *arguments) is not None
        assert loads == (not conf.findings), f"seed {seed}: {conf.findings}\n{[path.read_text() for path in paths]}"
        if loads:
            loaded += 1
            for name in {"max_connections", *conf.settings} - {"tcp_keepalives_idle"}:  # That one shows a socket's.
                ours = conf.settings.get(name, Value(100)).value
                real = postgres_says(postgres_program, sandbox, "-C", name, *arguments)
                assert type(ours)(real) == ours, f"seed {seed}: {name}"
    print(f"{loaded} of {FILES} files load in {postgres_program}")
    assert FILES / 20 < loaded < FILES * 0.9


def test_every_setting_of_a_real_server_is_accepted_with_its_value(postgres):
    conf = Conf(Value(postgres.program.version[0]))
    rows = postgres.sql("SELECT name, setting FROM pg_settings WHERE context <> 'internal'")
    for name, setting in rows:
        conf.set(name, setting, Origin(Basis.LIVE))
    assert conf.findings == []
    assert set(conf.settings) == {name.lower() for name, _ in rows} <= set(keys())
