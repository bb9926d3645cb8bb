"""Broken, huge and hostile files, secrets, and the ways in which people really save text."""

import base64
import os
from pathlib import Path

import pytest

from pgweir.report.check_formats import FORMATS
from pgweir.stack import InputError
from tests.readers.repository.samples import (
    URL,
    app,
    claim,
    compose,
    container,
    ini,
    messages,
    notes,
    postgres,
    resource,
    spring,
    workload,
)

HEAD = "apiVersion: v1\nkind: ConfigMap\n"
BOMB = HEAD + "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
BROKEN = {
    "syntax": (HEAD + "data: [1, 2\n", "not valid YAML"),
    "tab": (HEAD + "data:\n\ta: b\n", "tab"),
    "no-break space": (HEAD + "data:\n  a:\xa0b\n  c: d\n", "no-break space"),
    "alias bomb": (BOMB, "aliases"),
    "alias loop": (HEAD + "data: &a [*a]\n", "alias"),
    "nesting": (HEAD + "data: " + "[" * 100_000, "nest"),
    "size": (HEAD + "#" * (33 << 20), "larger than"),
    "UTF-16": (HEAD.encode("utf-16"), "UTF-16"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_named_and_hides_nothing_else(stack, fault):
    text, cause = BROKEN[fault]
    found = stack({"bad.yaml": text if isinstance(text, bytes) else text.encode(), "good.yaml": app() + postgres()})
    (message,) = messages(found, "file-unreadable")
    assert message.startswith("bad.yaml")
    assert cause in message
    assert claim(found) == (10, 10, 20)


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_on_its_own_is_unusable_input(stack, fault):
    text, cause = BROKEN[fault]
    with pytest.raises(InputError, match=f"^bad.yaml.*{cause}"):
        stack({"bad.yaml": text if isinstance(text, bytes) else text.encode()}, "bad.yaml")


def test_a_bomb_is_refused_whatever_it_holds(stack):
    with pytest.raises(InputError, match="aliases"):
        stack({"bomb.yaml": BOMB.removeprefix(HEAD)}, "bomb.yaml")


def test_a_name_cannot_carry_control_characters_or_be_too_long_for_a_scenario(service):
    assert service({"api.yaml": app("\x1b[2J" + "a" * 300)}).name == "[2J" + "a" * 237


@pytest.mark.parametrize(
    "files",
    [
        {"config/database.yml": "production:\n  adapter: postgresql\n#" + "<%" * 500_000},
        {"config/database.yml": "production:\n  adapter: postgresql\n#" + "<%=1%>" * 500_000},
        {"compose.yaml": compose(a={"build": ".", "command": "./a.sh"}), "a.sh": "a " * 900_000},
        {"compose.yaml": compose(a={"build": "."}), "Dockerfile": "FROM a\n" + "COPY a b\n" * 500_000},
        {"compose.yaml": "services: {a: {image: a, command: " + "$a " * 900_000 + "}}"},
        {"settings.py": "\n" * 900_000},
        {"compose.yaml": compose(db={"image": "postgres", "volumes": ["./a.sql:/docker-entrypoint-initdb.d/a.sql"]})}
        | {"a.sql": "--" + "\n" * 900_000},
    ],
)
def test_long_repetitions_are_read_in_one_pass_or_refused(stacks, files):
    encoded = {name: text.encode() for name, text in files.items()}
    assert stacks(encoded | {"k8s/api.yaml": app()})[0].services


def test_broken_python_hides_nothing_else(stack):
    found = stack({"api/db.py": "import sqlalchemy\ncreate_engine(", "api/Pipfile": "", "good.yaml": app("other")})
    assert "not valid Python" in messages(found, "file-unreadable")[0]


def test_a_file_that_is_only_searched_for_hints_is_skipped_quietly(stack):
    code = f"import sqlalchemy\nsqlalchemy.create_engine('{URL}')"
    found = stack({"db.py": code, "requirements.txt": "sqlalchemy".encode("utf-16")})
    assert not found.findings
    assert any(note.startswith("requirements.txt") for note in notes(found, "skipped"))


@pytest.mark.parametrize(
    "files",
    [
        {"a/kustomization.yaml": "resources: [../b]", "b/kustomization.yaml": "resources: [../a]"},
        {"compose.yaml": "include: [compose.more.yaml]", "compose.more.yaml": "include: [compose.yaml]"},
        {"compose.yaml": compose(a={"extends": "b"}, b={"extends": "a"})},
        {"pool/pgbouncer.ini": ini() + "%include pgbouncer.ini\n"},
    ],
)
def test_an_include_loop_is_named_and_ends(stacks, files):
    found = stacks(files | {"k8s/good.yaml": app() + postgres()})
    findings = [finding for one in found for finding in one.findings if "itself" in finding.message]
    assert findings
    assert all(finding.file in files for finding in findings)


def test_kustomizations_that_double_at_each_level_are_refused(stack):
    files = {f"k{n}/kustomization.yaml": f"resources: [../k{n + 1}, ../k{n + 1}]" for n in range(40)}
    files["k40/kustomization.yaml"] = "configMapGenerator: [{name: a}]"
    assert "limit" in messages(stack(files | {"k8s/good.yaml": app()}), "file-unreadable")[0]


def test_variables_that_double_at_each_line_are_unknown(service):
    dotenv = "V0=xx\n" + "".join(f"V{n}=${{V{n - 1}}}${{V{n - 1}}}\n" for n in range(1, 60))
    api = {"image": "acme/api", "environment": {"DATABASE_URL": URL, "DB_POOL_SIZE": "${V59}"}}
    assert not service({"compose.yaml": compose(api=api), ".env": dotenv}).pool.max_size.known


@pytest.mark.parametrize("size", ["forever()", "9 ** 9 ** 9", "fib(99)", "len('x' * 10 ** 12)"])
def test_python_that_would_never_end_is_unknown(service, size):
    code = "def forever():\n  return forever()\ndef fib(n):\n  return fib(n - 1) + fib(n - 2)\nimport asyncpg\n"
    found = service({"db.py": f"{code}size = {size}\nasyncpg.create_pool('{URL}', max_size=size)"})
    assert not found.pool.max_size.known


def test_pipes_and_links_to_folders_are_not_followed(write, service):
    write({"k8s/api.yaml": app()})
    os.mkfifo("pipe.yaml")
    Path("k8s/loop").symlink_to("..")
    Path("gone.yaml").symlink_to("nowhere")
    assert service({}).name == "api"


def test_nothing_of_the_users_is_run(stacks):
    touch = "open('ran', 'w')"
    api = {"build": "api", "command": "sh -c 'gunicorn -w $$(touch ran) app:app'"}
    stacks(
        {
            "compose.yaml": compose(api=api) + "x-tag: !!python/object/apply:os.system [touch ran]\n",
            ".env": "A=$(touch ran)\nB=`touch ran`\n",
            "api/Pipfile": "",
            "api/gunicorn.conf.py": f"workers = {touch}",
            "api/app.py": f"{touch}\nimport sqlalchemy\nsqlalchemy.create_engine('{URL}', pool_size=eval({touch!r}))",
            "web/config/database.yml": "production:\n  adapter: postgresql\n  pool: <%= `touch ran` %>\n",
        }
    )
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize(
    "password", ["hunter2", "hun@ter2/hunter2", "hunter2#?x=hunter2", "a$hunter2", "12/hunter2?a=b"]
)
@pytest.mark.parametrize("output", FORMATS)
def test_no_password_is_shown(write, pgweir, password, output):
    url = f"postgresql://app:{password}@postgres:5432/rides"
    sized = f"{url}?pool_max_conns=500"
    secret = resource("Secret", "db", data={"DATABASE_URL": base64.b64encode(sized.encode()).decode()})
    pool = {"image": "edoburu/pgbouncer", "environment": {"DATABASE_URL": url, "DEFAULT_POOL_SIZE": 500}}
    server = {"image": "postgres", "command": f"postgres -c primary_conninfo=password={password} -c max_connections=9"}
    write(
        {
            "k8s/all.yaml": workload("api", container("api", envFrom=[{"secretRef": {"name": "db"}}]))
            + secret
            + postgres(),
            "k8s/bad.yaml": f"{HEAD}data: {{password: {password}: [\n",
            "compose.yaml": compose(
                api={"image": "acme/x", "environment": [f"DATABASE_URL={sized}"]}, pool=pool, postgres=server
            ),
            "py/Pipfile": "",
            "py/db.py": f"import sqlalchemy\nsqlalchemy.create_engine('{url}', pool_size=500)",
            "java/application.yml": "spring.datasource:"
            f" {{url: 'jdbc:postgresql://db/x?password={password}&prepareThreshold=0',"
            f" password: '{password}', hikari: {{maximum-pool-size: 500, connection-timeout: '{password}'}}}}",
            "web/config/database.yml": f"production:\n  url: {url}?pool=500\n",
            "pool/pgbouncer.ini": f"[databases]\nx = host=db password={password} pool_size=500\n[pgbouncer]\n",
        }
    )
    result = pgweir("check", "--verbose", "--format", output)
    pgweir("init")
    assert "500" in result.output
    assert "ter2" not in result.output + Path("pgweir.toml").read_text()


SAVED = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "comments": lambda text: "# café\n" + text,
}


@pytest.mark.parametrize("saved", SAVED)
def test_files_give_the_same_result_however_they_were_saved(stack, saved):
    web = {"build": "web", "environment": {"POOL": "${POOL}"}, "command": "puma"}
    files = {
        "compose.yaml": compose(py={"build": "py"}, java={"build": "java"}, jvm={"build": "jvm"}, web=web),
        ".env": "POOL=1\n",
        "py/Dockerfile": "FROM python\nENV N=2\nCMD gunicorn -w $N app:app\n",
        "py/app.py": f"import asyncpg\nasyncpg.create_pool('{URL}', max_size=10)\n",
        "java/application.properties": f"spring.datasource.url=jdbc:{URL}\n"
        "spring.datasource.hikari.maximumPoolSize=300\n",
        "jvm/application.yml": spring(4000),
        "web/config/database.yml": f"production:\n  url: {URL}\n  pool: <%= ENV['POOL'] %>\n",
    }
    assert claim(stack({name: SAVED[saved](text).encode() for name, text in files.items()}))[0] == 4321
