import random

import pytest

from pgweir.readers.config_files import Disk, Files, Source
from pgweir.readers.pgbouncer_ini import Ini, parse_auth_file
from pgweir.readers.pgbouncer_ini_stack import addresses, listen_port, read_ini, to_pooler, to_stack
from pgweir.readers.scenario import Scenario
from pgweir.readers.scenario_writer import to_toml
from pgweir.stack import Basis, InputError, Origin, Severity, Value

SAMPLE = """\
[databases]
shop = host=db port=5433 dbname=real user=app password=hunter2 pool_size=5 reserve_pool=2
* = host=other
[users]
report = pool_mode=session
[pgbouncer]
pool_mode = transaction
default_pool_size = 40
query_wait_timeout = 0.5
ignore_startup_parameters = extra_float_digits, options
"""


def read(text, version=None, files=None):
    return Ini(version and Value(version), files).load(Source(text, "pgbouncer.ini"))


def faults(ini):
    return [(finding.rule, finding.line) for finding in ini.findings]


def test_a_clean_file_gives_a_pooler_whose_values_know_their_lines():
    ini = read(SAMPLE)
    pooler = to_pooler(ini)
    rules = pooler.rules_for("shop", "anyone")
    assert ini.findings == []
    assert (rules.user, rules.dbname, rules.pool_size.value, rules.reserve_pool_size.value) == ("app", "real", 5, 2)
    assert rules.query_wait_timeout.value == 0.5
    assert pooler.rules_for("x", "report").pool_mode.value == "session"
    assert pooler.ignore_startup_parameters.value == ("extra_float_digits", "options")
    assert (pooler.default_pool_size.origin.line, rules.pool_size.origin.text) == (8, "pool_size=5")
    assert [(at.host, at.port) for at in addresses(ini).values()] == [("db", 5433), ("other", 5432)]
    assert ini.databases["shop"].pairs["password"].value == "hunter2"
    assert listen_port(ini) == 6432


def test_each_host_is_a_server_whose_limit_is_not_known():
    stack = to_stack(read(SAMPLE))
    assert [(server.name, server.max_connections.known) for server in stack.servers] == [
        ("db:5433", False),
        ("other", False),
    ]
    assert [stack.server_of(stack.poolers[0], entry) for entry in stack.poolers[0].databases] == list(stack.servers)


@pytest.mark.parametrize(
    ("line", "setting", "meant"),
    [
        ("default_pool_size = 40 ; per pair", "default_pool_size", 40),
        ("default_pool_size = 40#x", "default_pool_size", 40),
        ('default_pool_size = "40"', "default_pool_size", 40),
        ("max_client_conn = 10,000", "max_client_conn", 10_000),
        ("pool_mode = 'transaction'", "pool_mode", "transaction"),
        ("POOL_MODE = transaction", "pool_mode", "transaction"),
        ("pool_mode: transaction", "pool_mode", "transaction"),
        ("pool_mode transaction", "pool_mode", "transaction"),
        ("server_lifetime = 30min", "server_lifetime", 1800),
        ("query_wait_timeout = 500ms", "query_wait_timeout", 0.5),
        ("server_round_robin = on", "server_round_robin", True),
        ("default_pool_size = many", "default_pool_size", 20),
    ],
)
def test_a_refused_line_is_a_finding_and_reading_goes_on_with_what_was_meant(line, setting, meant):
    ini = read(f"[pgbouncer]\n{line}\nmin_pool_size = 3")
    assert faults(ini) == [("config-rejected", 2)]
    assert getattr(to_pooler(ini), setting).value == meant
    assert to_pooler(ini).min_pool_size.value == 3


@pytest.mark.parametrize(
    "pairs", ["pool_size=7 ; note", "sslmode=require pool_size=7", "Pool_Size=7", "pool_size=7 host="]
)
def test_a_refused_database_line_keeps_its_sound_pairs(pairs):
    ini = read(f"[pgbouncer]\n[databases]\nshop = {pairs}")
    assert faults(ini) == [("config-rejected", 3)]
    assert to_pooler(ini).rules_for("shop", "app").pool_size.value == 7


def test_a_fault_in_the_wildcard_entry_turns_clients_away_but_does_not_stop_the_start():
    [finding] = read("[pgbouncer]\n[databases]\n* = host=db sslmode=require").findings
    assert (finding.rule, finding.severity) == ("setting-misread", Severity.ERROR)


@pytest.mark.parametrize(("version", "refused"), [("1.20.1", True), ("v1.21.0-p2", False), ("latest", False)])
def test_a_setting_is_refused_by_the_versions_that_lack_it(version, refused):
    assert bool(read("[pgbouncer]\nmax_prepared_statements = 100", version).findings) == refused


def test_a_version_that_is_not_modelled_takes_the_nearest():
    assert to_pooler(read("[pgbouncer]", "1.14.0")).version.origin.basis is Basis.ASSUMED
    assert to_pooler(read("[pgbouncer]", "1.14.0")).release == (1, 18)


def test_a_byte_order_mark_is_refused_and_the_rest_is_read(tmp_path):
    (tmp_path / "a.ini").write_text(SAMPLE, encoding="utf-8-sig", newline="\r\n")
    ini = read_ini(tmp_path / "a.ini")
    assert faults(ini) == [("config-rejected", 1)]
    assert to_toml(to_stack(ini)) == to_toml(to_stack(read(SAMPLE)))


def test_what_pgbouncer_silently_overrides_or_misreads_is_reported():
    ini = read(
        "[pgbouncer]\nmax_client_conn = 500\n[databases]\na = user=app pool_size=3\na = pool_size=abc\n"
        "[pgbouncer]\nmin_pool_size = 1\nmin_pool_size = 010"
    )
    assert sorted(faults(ini)) == [
        ("setting-misread", 5),
        ("setting-misread", 8),
        ("setting-overridden", 4),
        ("setting-overridden", 6),
        ("setting-overridden", 7),
    ]
    pooler = to_pooler(ini)
    assert (pooler.max_client_conn.value, pooler.min_pool_size.value) == (100, 8)
    assert (pooler.databases[0].user.value, pooler.databases[0].pool_size.value) == ("app", 0)


def test_a_containers_paths_are_found_beside_the_file(tmp_path):
    (tmp_path / "a.ini").write_text("[pgbouncer]\nauth_file = /no/such/users.txt\n%include /no/such/more.ini")
    (tmp_path / "more.ini").write_text("default_pool_size = 9")
    (tmp_path / "users.txt").write_text('"a" "x"\n; note\n"b" ""\n')
    pooler = to_pooler(read_ini(tmp_path / "a.ini"))
    assert (pooler.default_pool_size.value, pooler.logins.value) == (9, ("a", "b"))
    assert faults(Ini(files=Disk(exact=True)).load(Source.read(tmp_path / "a.ini"))) == [("config-rejected", 3)]


def test_an_include_that_is_not_found_may_override():
    [finding] = read("[pgbouncer]\n%include /etc/more.ini").findings
    assert (finding.rule, finding.severity, finding.line) == ("include-not-found", Severity.WARNING, 2)


def test_logins_are_not_known_when_users_are_looked_up():
    files = Files({"users.txt": Source('"a" "x"', "users.txt")})
    assert to_pooler(read("[pgbouncer]\nauth_file = users.txt", files=files)).logins.value == ("a",)
    assert to_pooler(read("[pgbouncer]\nauth_file = users.txt\nauth_user = a", files=files)).logins is None


def test_the_auth_file_is_read_up_to_its_first_broken_line():
    assert parse_auth_file(Source('"a""b" "p""w" ""\n\n# no\n"c" "d"', "users")) == ({'a"b': 'p"w'}, 3)


def test_an_embedded_file_counts_lines_from_its_offset():
    ini = Ini().load(Source("[pgbouncer]\nmin_pool_size = 2", "map.yaml", 10))
    assert to_pooler(ini).min_pool_size.origin.place == "map.yaml:12"


def test_settings_given_one_by_one_keep_the_callers_spelling():
    ini, at = Ini(), Origin(Basis.GIVEN, "compose.yml", 4, "POOL_SIZE", "POOL_SIZE: 30")
    ini.set("default_pool_size", "30", at)
    assert to_pooler(ini).default_pool_size == Value(30, at)


def test_a_templates_placeholders_are_unknown_and_not_faults():
    ini = read("[pgbouncer]\n{% if x %}\ndefault_pool_size = ${SIZE}\n[databases]\na = host={{ h }} pool_size=4")
    assert ini.findings == []
    assert not to_pooler(ini).default_pool_size.known
    assert (addresses(ini)["a"].host, to_pooler(ini).databases[0].pool_size.value) == (None, 4)


def test_include_loops_and_depth_are_refused_by_name():
    loop = Files({name: Source(f"%include {other}", name) for name, other in ("ab", "ba")})
    [finding] = read("[pgbouncer]\n%include a", files=loop).findings
    assert "pgbouncer.ini -> a -> b -> a" in finding.message

    def chain(depth):
        return Files({str(n): Source(f"%include {n + 1}" if n < depth else "", str(n)) for n in range(1, depth + 1)})

    assert read("[pgbouncer]\n%include 1", files=chain(10)).findings == []
    assert "11 is more than 10" in read("[pgbouncer]\n%include 1", files=chain(11)).findings[0].message


def test_an_include_bomb_is_refused():
    files = Files({str(n): Source(f"%include {n + 1}\n" * 50 * (n < 8), str(n)) for n in range(9)})
    with pytest.raises(InputError, match=r"pgbouncer\.ini: .*1,000 files"):
        read("[pgbouncer]\n%include 0", files=files)


@pytest.mark.parametrize(
    "line",
    [
        "a = password=hunter2 ; note",
        "a = password=my hunter2",
        "a = password=my hunter2=x",
        "a = password='hunter2",
        "a = host= password=hunter2",
        "a = host=db\tpassword=hunter2",
        "a = user=app,password=hunter2",
        "a = pool_size= password=hunter2",
        "a = postgres://app:hunter2@db/shop",
        "a = host=postgres://app:hunter2@db/shop",
        "a = passwd=hunter2",
        "postgres://app:hunter2@db/shop?sslmode=require",
        '"app" "hunter2"',
        "[pgbouncer]\nadmin_password = hunter2",
        "[pgbouncer]\nauth_ldap_options = ldapbindpasswd=hunter2",
        "[pgbouncer]\npool_mode = session ; the password is hunter2",
        "[pgbouncer]\nshop = host=db password=hunter2",
    ],
)
def test_no_password_reaches_the_stack_however_the_line_is_broken(line):
    assert "hunter2" not in repr(to_stack(read(f"[pgbouncer]\n[databases]\n{line}")))


def test_mangled_files_give_a_stack_that_can_be_saved():
    pieces = [
        *"[]='\";#%*\t\n\r -.0x9é\x01",
        "${A}",
        "1e99",
        "9" * 5000,
        "%include x",
        "[peers]",
        " " * 20_000,
        "'" * 9999,
    ]
    for seed in range(1500):
        chance, text = random.Random(seed), SAMPLE
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 0, 1, 5]) :]
        stack = to_stack(read(text, chance.choice([None, "1.18"])))
        if seed % 10 == 0:
            assert Scenario.parse(to_toml(stack), f"seed {seed}").resolve().poolers


@pytest.mark.parametrize(("space", "cause"), [("\N{NO-BREAK SPACE}", "no-break space"), ("\t", "the tab")])
def test_what_only_looks_like_a_space_between_pairs_is_named(space, cause):
    [finding] = read(SAMPLE.replace("host=db port", f"host=db{space}port")).findings
    assert (finding.rule, finding.line, cause in finding.message) == ("setting-misread", 2, True)


def test_a_no_break_space_before_a_value_is_not_skipped():
    ini = read(SAMPLE.replace("= 40", "=\N{NO-BREAK SPACE}40"))
    assert faults(ini) == [("setting-misread", 8), ("config-rejected", 8)]
