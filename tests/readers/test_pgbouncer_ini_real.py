"""The reader against PgBouncer itself, on generated files. The one on PATH is the judge, whatever its version."""

import os
import random
import subprocess
import time
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import dict_row

from pgweir.lab.sandbox import Sandbox
from pgweir.readers import pgbouncer_ini_keys as keys
from pgweir.readers.config_files import Disk, Source
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.pgbouncer_ini_stack import to_pooler
from pgweir.stack import Pooler, Value

FILES = int(os.environ.get("GENERATED_FILES", 120))

NUMBERS = ["7", "40", "010", "0x1F", "+9", "300"]
SPELLINGS = {
    keys.INTEGER: NUMBERS,
    keys.SWITCH: ["0", "1"],
    keys.SECONDS: ["30", "45.5", "1e2", "060", "0x20", "15."],
    keys.WHOLE_SECONDS: ["30", "011"],
    keys.TEXT: ["a, b", "x ; note", "'quoted'", ""],
    keys.PAIR_INTEGER: [*NUMBERS, "0", "-1", "5x", "abc", "'12'", "3.9", "4\tmin_pool_size=2"],
    keys.PAIR_SECONDS: ["30", "61.9", "5min"],
    keys.SETTINGS["pool_mode"].kind: ["session", "TRANSACTION", "Statement"],
}
SLIPS = ["{} ; note", "{} # note", '"{}"', "'{}'", "{}s", "{},", "{} {}", "", "on", "-{}", "08", "1,000", "{}.0"]
GLOBALS = [name for name in Pooler.declarations() if name in keys.SETTINGS and name != "track_extra_parameters"]
GLOBALS += ["cancel_wait_timeout", "pool_idle_timeout", "suspend_timeout", "tcp_keepidle", "log_stats", "auth_user"]
JUNK = ["[Users]", "[ users ]", "[users", "pool_size", "= 5", '"a" = ', "a b = ", "%include nowhere.ini", "pgbouncer ="]


class Writer:
    """Writes a file in which most lines are right, so that about half of the files load."""

    def __init__(self, seed, sandbox):
        self.random, self.sandbox, self.includes = random.Random(seed), sandbox, 0
        self.slips = self.random.choice([0, 0.02, 0.05])

    def slip(self):
        return self.random.random() < self.slips

    def assignment(self, name, key, equals):
        value = self.random.choice(SPELLINGS[key.kind])
        if self.slip():
            value = self.random.choice(SLIPS).format(value, value)
        if self.slip():
            name = self.random.choice([name.upper(), name + "s"])
        return name + self.random.choice(equals) + value

    def pairs(self, section):
        known = {name: key for name, key in keys.PAIRS[section].items() if key.kind in SPELLINGS}
        names = self.random.choices([name for name in known if known[name].kind is not keys.TEXT], k=2)
        pairs = [self.assignment(name, known[name], ["=", " = ", "= "]) for name in names]
        if section == "databases":
            extra = ["port=6001", "dbname=real", "dbname='a b''c'", "user=alice", "user=bob password='p w'"]
            pairs = [f"host={self.sandbox.folder}", *pairs, *self.random.sample(extra, self.random.randint(0, 2))]
        return self.random.choice([" ", "  "]).join(pairs)

    def line(self, section):
        if self.slip():
            return self.random.choice(JUNK)
        if self.random.random() < 0.15:
            return self.random.choice(["", "; a = b", "  # [users]", ";%include nowhere.ini"])
        if section == "pgbouncer":
            name = self.random.choice(GLOBALS)
            return self.assignment(name, keys.SETTINGS[name], ["=", " = ", "\t=\t"])
        names = ["shop", "Shop", "'a b'", "x-1.y"] if section == "databases" else ["alice", "bob"]
        return f"{self.random.choice(names)} = {self.pairs(section)}"

    def section(self, name):
        lines = [f"[{name}]" + self.random.choice(["", " ; note"])]
        if name == "pgbouncer":  # Each header resets these too.
            folder = self.sandbox.folder
            lines += [f"unix_socket_dir={folder}", "auth_type=trust", f"auth_file={folder}/users", "admin_users=admin"]
        lines += [self.line(name) for _ in range(self.random.randint(0, 6 if name == "pgbouncer" else 3))]
        if self.random.random() < 0.3:
            self.includes += 1
            cut = self.random.randrange(len(lines))
            lines[cut:] = [f"%include {self.write(f'part{self.includes}.ini', lines[cut:]).name}"]
        return lines

    def write(self, name, lines):
        end = self.random.choice(["\n", "\r\n", " \n\t"])
        return self.sandbox.write(name, "\ufeff" * self.slip() + end.join(lines) + self.random.choice(["", end]))

    def file(self):
        sections = ["pgbouncer", *self.random.choices(["pgbouncer", "databases", "databases", "users"], k=2)]
        self.random.shuffle(sections)
        return self.write("pgbouncer.ini", [line for name in sections for line in self.section(name)])


@contextmanager
def console_of(program, sandbox, path):
    """Yields a function that runs a command, or None if PgBouncer refuses the file."""
    process = sandbox.spawn([program.path, path], stderr=subprocess.DEVNULL)
    connection = None
    try:
        while connection is None and process.poll() is None:
            try:
                address = f"host={sandbox.folder} hostaddr='' port=6432 dbname=pgbouncer user=admin options=''"
                connection = psycopg.connect(address, autocommit=True, row_factory=dict_row)
            except psycopg.OperationalError:
                time.sleep(0.005)
        yield connection and (lambda command: connection.execute(command).fetchall())
    finally:
        if connection:
            connection.close()
        process.kill()
        process.wait()


@pytest.fixture
def sandbox(monkeypatch):
    with Sandbox() as sandbox:
        sandbox.write("users", '"admin" ""\n')
        monkeypatch.chdir(sandbox.folder)
        yield sandbox


def assert_same_values(ini, show):
    config = {row["key"]: row["value"] for row in show("SHOW CONFIG")}
    for name, given in ini.settings.items():
        assert type(given.value)(config[name]) == given.value, name
    pooler = to_pooler(ini)
    for name in set(GLOBALS) & set(Pooler.declarations()) & set(config) - set(ini.settings):
        default = getattr(pooler, name).value
        assert default == (float(config[name]) if isinstance(default, int | float) else config[name] or ()), name

    entries = {row["name"]: row for row in show("SHOW DATABASES") if row["name"] != "pgbouncer"}
    assert set(entries) == set(ini.databases)
    for entry in pooler.databases:
        row, pairs = entries[entry.name], ini.databases[entry.name].pairs
        assert row["host"] == pairs["host"].value
        assert row["port"] == pairs.get("port", Value(5432)).value
        assert row["database"] == (entry.dbname or Value(entry.name)).value
        assert row["force_user"] == (entry.user and entry.user.value)
        assert row["pool_mode"] == (entry.pool_mode and entry.pool_mode.value)
        assert max(0, row["pool_size"]) == (entry.pool_size or pooler.default_pool_size).value
        assert max(0, row["min_pool_size"]) == (entry.min_pool_size or pooler.min_pool_size).value
        reserve = row.get("reserve_pool_size", row.get("reserve_pool"))
        assert max(0, reserve) == (entry.reserve_pool_size or pooler.reserve_pool_size).value
        assert max(0, row["max_connections"]) == pooler.rules_for(entry.name, "x").max_db_connections.value % 10**9

    users = {row["name"]: row for row in show("SHOW USERS")}
    for user in pooler.users:
        assert users[user.name]["pool_mode"] == (user.pool_mode and user.pool_mode.value)
        if user.pool_size:  # Where it is not set, versions before 1.26 repeat the size of the row above.
            assert int(users[user.name]["pool_size"]) == user.pool_size.value


def test_the_reader_agrees_with_pgbouncer_on_what_loads_and_on_every_value(pgbouncer_program, sandbox):
    version = Value("{}.{}".format(*pgbouncer_program.version))
    loaded = 0
    for seed in range(FILES):
        path = Writer(seed, sandbox).file()
        ini = Ini(version, Disk(exact=True)).load(Source.read(path))
        refusals = [finding for finding in ini.findings if finding.rule == "config-rejected"]
        with console_of(pgbouncer_program, sandbox, path) as show:
            assert bool(show) == (not refusals), f"seed {seed}: {refusals}\n{path.read_text()}"
            if show:
                loaded += 1
                assert_same_values(ini, show)
    print(f"{loaded} of {FILES} files load in {pgbouncer_program}")
    assert FILES / 50 < loaded < FILES * 0.9


def test_the_table_of_settings_is_pgbouncers_own(pgbouncer_program, sandbox):
    release = pgbouncer_program.version[:2]
    settings = f"unix_socket_dir={sandbox.folder}\nauth_type=trust\nauth_file=users\nadmin_users=admin"
    path = sandbox.write("pgbouncer.ini", f"[pgbouncer]\n{settings}")
    with console_of(pgbouncer_program, sandbox, path) as show:
        real = {row["key"] for row in show("SHOW CONFIG")}
    ours = {name for name, key in keys.SETTINGS.items() if key.since <= release < key.removed}
    assert ours - {"service_name"} == real  # That one is only on Windows.
