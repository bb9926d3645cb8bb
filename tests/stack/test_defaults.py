"""Defaults by version, and which setting wins."""

import pytest

from pgweir.stack import NEVER, UNLIMITED, AppPool, Database, Pooler, Server, Service, User


@pytest.mark.parametrize(("version", "tracked"), [("1.20", 0), ("1.23", 0), ("1.24", 200), ("1.26.1", 200)])
def test_statements_are_tracked_by_default_from_1_24(version, tracked):
    assert Pooler.of(version=version, pool_mode="transaction").rules_for("db", "app").tracked_statements == tracked


def test_a_user_outranks_a_database_which_outranks_the_pooler():
    databases = [Database.of("big", pool_size=30), Database.of("*")]
    pooler = Pooler.of(default_pool_size=10, databases=databases, users=[User.of("batch", pool_size=2)])
    pairs = [("other", "app"), ("big", "app"), ("big", "batch")]
    assert [pooler.rules_for(*pair).pool_size.value for pair in pairs] == [10, 30, 2]


def test_a_forced_user_puts_every_login_into_one_pool():
    pooler = Pooler.of(databases=[Database.of("shop", user="owner")])
    assert {pooler.rules_for("shop", login).user for login in ("a", "b")} == {"owner"}
    assert pooler.rules_for("other", "a") is None


def test_zero_means_off_as_it_does_in_pgbouncer():
    off = {"default_pool_size": 0, "query_wait_timeout": 0.0, "reserve_pool_size": 5, "reserve_pool_timeout": 0.0}
    rules = Pooler.of(**off).rules_for("db", "app")
    assert (rules.pool_size.value, rules.query_wait_timeout.value) == (UNLIMITED, NEVER)
    assert rules.reserve_pool_size.value == 0


@pytest.mark.parametrize(("version", "words"), [(15, "non-replication superuser"), (16, "SUPERUSER attribute")])
def test_a_full_servers_words_follow_its_version(version, words):
    assert words in Server.of(version=version).full_error


def test_a_size_that_follows_the_machine_stays_unknown():
    assert not AppPool.of(kind="pgx").max_size.known


def test_a_process_holds_no_more_connections_than_its_threads_can_use():
    assert Service.of(threads=2, pool=AppPool.of(kind="sqlalchemy")).per_process.value == 2
    assert Service.of(threads=2, pool=AppPool.of(kind="hikari")).per_process.value == 10  # It fills by itself.


@pytest.mark.parametrize(("surge", "replicas", "extra"), [("25%", 12, 3), ("25%", 6, 2), ("25%", 1, 1), (2, 50, 2)])
def test_a_share_of_surge_is_rounded_up(surge, replicas, extra):
    assert Service.of(max_surge=surge).surge(replicas) == extra
