import pytest

from pgweir.readers.syntax import address
from pgweir.readers.syntax.text import Text
from tests.readers.repository.samples import URL, compose, messages


def started(url, **more):
    return compose(api={"image": "acme/api", "environment": {"DATABASE_URL": url}, **more})


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app@db:6432/rides",
        "postgresql+asyncpg://app:p@ss/w:rd#?@DB:6432/rides?ssl=true",
        "jdbc:postgresql://db:6432,standby:6432/rides?user=app&password=a@b",
        "r2dbc:pool:postgresql://app:secret@db:6432/rides",
        "postgresql:///rides?host=db&port=6432&user=app",
        "host=db port=6432 dbname=rides user=app password='a b'",
        "Host=db;Port=6432;Database=rides;User ID=app;Password=x",
    ],
)
def test_each_notation_gives_the_same_address(text):
    found = address.parse(Text(text))
    assert (found.hostname, found.port_number, found.database.value, found.user.value) == ("db", 6432, "rides", "app")
    assert not found.foreign


@pytest.mark.parametrize("text", ["mysql://db/x", "jdbc:h2:mem:x", "sqlite:///x.db", "Server=db;Database=x"])
def test_other_databases_are_foreign(text):
    assert address.parse(Text(text)).foreign


@pytest.mark.parametrize(
    ("url", "kind", "size"),
    [
        (f"{URL}?pool_max_conns=25&pool_max_conn_lifetime=1h30m", "pgx", 25),
        ("host=db dbname=x pool_max_conns=25", "pgx", 25),
        (f"{URL}?schema=public&connection_limit=5", "prisma-6", 5),
        ("r2dbc:pool:postgresql://db/x?maxSize=30", "r2dbc", 30),
        ("Host=db;Database=x;Maximum Pool Size=40", "npgsql", 40),
        ("Host=db;Database=x", "npgsql", 100),
    ],
)
def test_a_url_can_size_its_pool(service, url, kind, size):
    pool = service({"compose.yaml": started(url)}).pool
    assert (pool.kind.value, pool.max_size.value) == (kind, size)


def test_prisma_7_ignores_the_limit_in_its_url(stack):
    found = stack(
        {
            "compose.yaml": started(f"{URL}?connection_limit=5", build="."),
            "package.json": '{"dependencies": {"@prisma/adapter-pg": "^7.1.0"}}',
            "db.ts": "const adapter = new PrismaPg({ connectionString })",
        }
    )
    assert found.services[0].pool.max_size.value == 10
    assert messages(found, "setting-ignored")


def test_each_connection_string_of_npgsql_is_a_pool(stack):
    env = {f"ConnectionStrings__{name}": f"Host={host};Maximum Pool Size=20" for name, host in ("Aa", "Bb", "Cb")}
    found = stack({"compose.yaml": compose(api={"build": ".", "environment": env}), "Api.csproj": "Npgsql"})
    assert [(one.via.value, one.pool.max_size.value) for one in found.services] == [("a", 20), ("b", 20)]


NODE = {"package.json": '{"dependencies": {"pg": "^8"}}'}
GO = {"go.mod": "require github.com/jackc/pgx/v5 v5.7.0"}


@pytest.mark.parametrize(
    ("files", "size", "known"),
    [
        (NODE | {"db.js": "new Pool({ connectionString })"}, 10, True),
        (NODE | {"db.js": "new Pool({\n ssl: { a: 1 },\n max: Number(process.env.POOL ?? 25),\n})"}, 25, True),
        (NODE | {"db.js": "new Pool({ max: config.size })"}, 1, False),
        (NODE | {"a.js": "new Pool({ max: 20 })", "b.js": "new Pool({ max: 5 })"}, 5, False),
        (GO | {"db.go": 'db, _ := sql.Open("pgx", url)\ndb.SetMaxOpenConns(30)'}, 30, True),
        (GO | {"db.go": "config.MaxConns = 40\npgxpool.NewWithConfig(ctx, config)"}, 40, True),
    ],
)
def test_a_literal_size_in_other_languages_is_read_and_anything_else_is_a_bound(service, files, size, known):
    found = service(files | {"compose.yaml": started(URL, build=".")}).pool.max_size
    assert (found.value, found.known) == (size, known)


def test_a_host_variable_may_name_a_role_and_the_primary_is_preferred(service):
    env = {"DB_REPLICA_HOST": "standby", "DB_MASTER_HOST": "primary", "DB_MASTER_PORT": 5432, "DB_POOL_MAX": 4}
    assert service({"compose.yaml": compose(api={"image": "acme/api", "environment": env})}).via.value == "primary"
