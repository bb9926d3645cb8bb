import pytest

from tests.readers.repository.samples import compose, messages


def database(pool, more=""):
    return f"default: &default\n  adapter: postgresql\n  host: db\n  {pool}\nproduction:\n  <<: *default\n{more}"


def started(command, **env):
    return compose(web={"build": ".", "command": command, "environment": env})


@pytest.mark.parametrize(
    ("line", "env", "size"),
    [
        ("timeout: 5000", {}, 5),
        ("pool: 12", {}, 12),
        ('max_connections: <%= ENV.fetch("RAILS_MAX_THREADS") { 7 } %>', {}, 7),
        ("pool: <%= ENV.fetch('RAILS_MAX_THREADS', 7).to_i + 2 %>", {"RAILS_MAX_THREADS": 10}, 12),
        ('pool: <%= ENV["DB_POOL"] || ENV["MAX_THREADS"] || 5 %>', {"MAX_THREADS": 9}, 9),
        ('pool: <%= [ENV["A"].to_i, 4].max %>', {"A": 8}, 8),
        ("pool: 12", {"DATABASE_URL": "postgres://db/x?pool=30"}, 30),
        ("pool: <%= Sidekiq.options[:concurrency] %>", {}, None),
        ('pool: <%= ENV.fetch("POOL") %>', {}, None),
    ],
)
def test_erb_is_read_and_never_run(service, line, env, size):
    found = service({"config/database.yml": database(line), "compose.yaml": started("bin/jobs", **env)}).pool
    assert (found.max_size.value if found.max_size.known else None) == size
    assert found.acquire_timeout.value == 5


def test_a_flow_mapping_is_read(service):
    assert service({"database.yml": "production: {adapter: postgresql, pool: 200}"}).pool.max_size.value == 200


def test_each_database_of_the_environment_is_a_pool(stack):
    text = database("pool: 5").replace("  <<: *default\n", "  primary: *default\n  queue: {<<: *default, pool: 2}\n")
    found = stack({"config/database.yml": text + "  cache: {adapter: sqlite3}\n"})
    assert [(one.name, one.pool.max_size.value) for one in found.services] == [("app", 5), ("app/queue", 2)]


@pytest.mark.parametrize(
    ("command", "env", "processes"),
    [
        ("bundle exec puma -C config/puma.rb", {}, 2),
        ("bin/rails server", {"WEB_CONCURRENCY": 4, "RAILS_MAX_THREADS": 16}, 4),
        ("puma -w 0 -t 1:6", {}, 1),
        ("bundle exec sidekiq -c 8", {}, 1),
    ],
)
def test_each_process_can_fill_its_pool_whatever_its_server_threads(service, command, env, processes):
    puma = 'count = ENV.fetch("RAILS_MAX_THREADS", 3)\nthreads count, count\nworkers ENV.fetch("WEB_CONCURRENCY") { 2 }'
    files = {"config/database.yml": database("pool: 10"), "config/puma.rb": puma}
    found = service(files | {"compose.yaml": started(command, **env)})
    assert (found.processes.value, found.per_process.value) == (processes, 10)


def test_two_different_sizes_are_rejected(stack):
    assert messages(stack({"config/database.yml": database("pool: 5", "  max_connections: 6\n")}), "config-rejected")


def test_migrating_at_start_takes_an_advisory_lock_unless_switched_off(stacks):
    files = {"compose.yaml": started("sh -c 'bin/rails db:prepare && bin/rails server'")}
    for more, features in (("", ("advisory-locks",)), ("  advisory_locks: false\n", ())):
        (found,) = stacks(files | {"config/database.yml": database("pool: 5", more)})
        assert found.services[0].session_features.value == features
