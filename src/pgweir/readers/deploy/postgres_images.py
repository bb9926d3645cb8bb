"""PostgreSQL in a container: its flags, the file that it is pointed at, and Bitnami's variables."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container, Listener
from pgweir.readers.deploy.mounted import ContainerFiles, setting, source
from pgweir.readers.postgresql_conf import Conf
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Env, Text, first, ignored
from pgweir.readers.tree import Tree, name_of
from pgweir.stack import Finding, Value, unknown

_IMAGE: Final = re.compile(
    r"(?:.*[-_])?(?:postgres(?:ql)?(?:-?\d+)?(?:-repmgr|-ha|-ssl)?|postgis|timescaledb(?:-ha)?|pgvector|pgvecto-rs"
    r"|paradedb|citus|pgautoupgrade|vchord-postgres)"
)
_CLIENTS: Final = ("psql", "pg_dump", "pg_dumpall", "pg_restore", "pg_isready", "pgbench", "sleep", "crond", "tail")
_STARTS: Final = ("postgres", "docker-entrypoint.sh", "run.sh")
_VARIABLES: Final = ("max_connections", "statement_timeout", "idle_in_transaction_session_timeout")


def _is_image(container: Container) -> bool:
    return bool(_IMAGE.fullmatch(name_of(container.repository)))


def is_server(container: Container, launch: Launch) -> bool:
    """The same image also runs backups and migrations."""
    command = container.command
    if not _is_image(container):  # An image of the team's own may be built from it elsewhere.
        return "5432" in container.ports and "POSTGRES_PASSWORD" in container.env and not command
    if not command or command[0].value.startswith("-") or any(_started(call) for call in launch.commands):
        return True
    return not launch.calls(*_CLIENTS) and not first(container.env, "PGHOST") and "POSTGRES_PASSWORD" in container.env


def server(tree: Tree, name: str, container: Container, launch: Launch) -> Listener:
    env = launch.env
    conf = Conf(major_version(container.tag), ContainerFiles(tree, container))
    flags = list(_flags(next((call for call in reversed(launch.commands) if _started(call)), container.command)))
    configures_itself = bool(re.search(r"bitnami|sclorg|rhel|centos", container.repository))
    findings: list[Finding] = []

    for key, text in _flags(shell.words(env.get("POSTGRES_INITDB_ARGS", Text(""))), "--set"):
        if key in _VARIABLES:
            conf.set(key, *setting(text))
    named = dict(flags).get("config_file")
    files = _files(tree, container, named, env)
    conf.load(*(source(file, env) for file in files))
    scripts = _init_scripts(tree, container)
    extra = _flags(shell.words(env.get("POSTGRESQL_EXTRA_FLAGS", Text(""))))
    for key, text in (*(_variables(env) if configures_itself else ()), *_altered(scripts), *extra, *flags):
        conf.set(key, *setting(text))

    made = conf.server(name, container.origin).with_(
        role_limits=_limits(scripts, "ROLE|USER"), database_limits=_limits(scripts, "DATABASE")
    )
    if "max_connections" not in made.given:
        if named and not files:
            made = made.with_(max_connections=named.unknown(100, "its postgresql.conf is not in these files"))
        elif not _is_image(container):
            made = made.with_(max_connections=unknown(100, "its image may set it"))
        elif "timescale" in container.repository and not first(env, "NO_TS_TUNE") and not files:
            tuned = first(env, "TS_TUNE_MAX_CONNS")
            made = made.with_(max_connections=tuned.count(4) if tuned else unknown(100, "the image sets it by memory"))
    if name_of(container.repository) in ("postgres", "postgis", "pgvector") and not configures_itself:
        findings += _without_effect(tree, container, env, made.max_connections, bool(files))
    port = first(env, "PGPORT", "POSTGRESQL_PORT_NUMBER")
    tree.notes.update(dict.fromkeys(conf.notes))
    return Listener(made, port.count(1, 65535).value if port else conf.port, {}, (*conf.findings, *findings))


def major_version(tag: Text) -> Value[int] | None:
    match = re.search(r"pg(\d\d)(?!\d)", tag.value) or re.match(r"v?(9|[12]\d)(?!\d)", tag.value)
    return Value(int(match[1]), tag.place) if match else None


def _started(command: Sequence[Text]) -> bool:
    words = [shell.program(word) for word in command[:3]]
    return words[0] in _STARTS or (words[0] in ("gosu", "su-exec") and words[-1] in _STARTS)


def _flags(command: Sequence[Text], *also: str) -> Iterator[tuple[str, Text]]:
    """Each `-c name=value`, `--name=value`, `-N` and `-p`."""
    for word, following in zip(command, [*command[1:], Text("")], strict=False):
        if word.value in ("-N", "-p"):
            yield "max_connections" if word.value == "-N" else "port", following.named(word.value, "{} {}")
            continue
        flag = re.match(r"-c *|--(?=[\w.-]+=)", word.value)
        text = following if word.value.strip() in ("-c", *also) else word[flag.end() :] if flag else None
        if text and (pair := shell.assignment(text)):
            yield pair[0].replace("-", "_").lower(), pair[1]


def _variables(env: Env) -> Iterator[tuple[str, Text]]:
    for key in _VARIABLES:
        if text := first(env, f"POSTGRESQL_{key.upper()}", f"POSTGRES_{key.upper()}"):
            yield key, text


def _files(tree: Tree, container: Container, named: Text | None, env: Env) -> list[Text]:
    if named:
        found = container.file(tree, named.value) or container.file_called(tree, re.escape(name_of(named.value)))
        return [found] if found else []
    data = env.get("PGDATA", Text("/var/lib/postgresql/data")).value
    bitnami = ("/bitnami/postgresql/conf/", "/opt/bitnami/postgresql/conf/")
    extras = sorted(path for path in container.paths() if path.startswith(bitnami) and "/conf.d/" in path)
    paths = (
        *(f"{folder}postgresql.conf" for folder in bitnami),
        *(path for path in extras if path.endswith(".conf")),
        "/usr/share/postgresql/postgresql.conf.sample",
        "/usr/local/share/postgresql/postgresql.conf.sample",
        f"{data}/postgresql.conf",
        f"{data}/postgresql.auto.conf",
    )
    if found_files := [text for path in paths if (text := container.file(tree, path))]:
        return found_files
    # A script of the container's own may copy a mounted file into place.
    scripts = (container.file(tree, path) for path in container.paths() if path.endswith(".sh"))
    texts = [script.value for script in scripts if script] + [word.value for word in container.command]
    copied = any(re.search(r"\b(?:cp|cat|include|config_file)\b.*\.conf", text) for text in texts)
    return list(filter(None, [container.file_called(tree, r"(?!pg_).*\.conf")])) if copied else []


def _init_scripts(tree: Tree, container: Container) -> list[Text]:
    """Those that run when the database is created, in order."""
    paths = sorted(path for path in container.paths() if path.startswith("/docker-entrypoint-initdb.d/"))
    return [script for path in paths if (script := container.file(tree, path))]


def _altered(scripts: Sequence[Text]) -> Iterator[tuple[str, Text]]:
    pattern = rf"(?im)^[ \t]*+ALTER SYSTEM SET ({'|'.join(_VARIABLES)}) *(?:=|TO) *'?([\w ]+)"
    for script in scripts:
        for match in re.finditer(pattern, script.value):
            yield match[1].lower(), script.group(match, 2).named(match[1], "{} = {}")


def _limits(scripts: Sequence[Text], kinds: str) -> Value[Mapping[str, int]] | None:
    pattern = (
        rf'(?im)^[ \t]*+(?:CREATE|ALTER) (?:{kinds}) +(?:"([\w-]++)"|(\w++))'
        r"(?:[^;-]|-(?!-)){0,500}?\bCONNECTION\s+LIMIT[\s=]+(-?[0-9]+)"
    )
    return connection_limits(
        (match[1] or match[2].lower(), script.group(match, 3).named("CONNECTION LIMIT", "{} {}"))
        for script in scripts
        for match in re.finditer(pattern, script.value)
    )


def connection_limits(given: Iterable[tuple[str, Text | None]]) -> Value[Mapping[str, int]] | None:
    """Of roles or of databases, by name. The last for a name counts, and -1 is none."""
    limits = {name: limit for name, text in dict(given).items() if text and (limit := text.count()).known}
    origin = next((limit.origin for limit in limits.values()), None)
    return Value({name: limit.value for name, limit in limits.items()}, origin) if origin else None


def _without_effect(tree: Tree, container: Container, env: Env, limit: Value[int], loaded: bool) -> Iterator[Finding]:
    text = dict(_variables(env)).get("max_connections")
    if text and text.known and text.value.strip() != str(limit.value) and limit.known:
        value, origin = setting(text)
        help = f"start the server with -c max_connections={value if value.isdecimal() else 'N'}"
        yield ignored(f"the image does not read {text.key}, so max_connections is {limit.value}", origin, help)
    unused = None if loaded else container.file_called(tree, r"postgres.*\.conf")
    match = re.search(r"(?m)^[ \t]*max_connections[ \t=]+([0-9]{1,6})", unused.value if unused else "")
    if unused:
        tree.note("skipped", unused.file, "is mounted where PostgreSQL does not look")
    if unused and match and int(match[1]) != limit.value:
        origin = unused.group(match, 1).named("max_connections", "{} = {}").origin()
        message = f"this file is mounted where PostgreSQL does not look, so max_connections is {limit.value}"
        yield ignored(message, origin, "start the server with -c config_file= and the file's path")
