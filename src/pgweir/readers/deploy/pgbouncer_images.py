"""PgBouncer in a container: from the pgbouncer.ini that it is given, or else from its image's variables."""

import re
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import Final

from msgspec import Struct

from pgweir.readers import pgbouncer_ini_keys, pgbouncer_ini_stack
from pgweir.readers.deploy.launch import Launch
from pgweir.readers.deploy.model import Container, Listener
from pgweir.readers.deploy.mounted import ContainerFiles, as_template, setting, source
from pgweir.readers.environments import tokens
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.syntax import address, shell
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import HOLE, Env, Text, first, hole, ignored
from pgweir.readers.tree import Tree, name_of
from pgweir.stack import Basis, Finding, Origin, Pooler, Value, unknown

_SETTINGS: Final = (
    *(name for name in Pooler.declarations() if name in pgbouncer_ini_keys.SETTINGS),
    "listen_port", "auth_user", "auth_file",
)  # fmt: skip
_FILE: Final = r"(?!odbc).*\.ini(?:\.\w+)?"


class Image(Struct, frozen=True):
    """How an image's start-up script turns variables into pgbouncer.ini."""

    prefixes: tuple[str, ...]
    port: int | None
    host: tuple[str, ...]
    """The variable that names the server. Its siblings name the port and the user."""


_IMAGES: Final[Mapping[str, Image]] = {
    "bitnami": Image(("PGBOUNCER_",), 6432, ("POSTGRESQL_HOST",)),
    "edoburu": Image(("",), 5432, ("DB_HOST",)),
    "pgbouncer/pgbouncer": Image(("PGBOUNCER_",), 6432, ("DATABASES_HOST",)),
}
_ANY: Final = Image(("", "PGBOUNCER_"), None, ("DB_HOST", "POSTGRESQL_HOST", "DATABASES_HOST", "POSTGRES_HOST"))


def is_pooler(container: Container, launch: Launch) -> bool:
    image = name_of(container.repository)
    if "exporter" in image or "exporter" in container.name:
        return False
    if "pgbouncer" in image or any(shell.program(command[0]) == "pgbouncer" for command in launch.commands):
        return True
    has_the_file = any(name_of(path) == "pgbouncer.ini" for path in container.paths())
    is_called = tokens(container.name)[-1:] in (["pgbouncer"], ["pooler"])
    is_home_made = bool(container.build or not container.image.known)
    return (has_the_file and is_called) or ("pgbouncer" in tokens(container.name) and is_home_made)


def pooler(tree: Tree, name: str, container: Container, launch: Launch, loose: Text | None) -> Listener:
    """`loose` is a pgbouncer.ini of the repository, for a container that needs one and has none."""
    vendor = next((key for key in _IMAGES if key in container.repository), "")
    has_own_script = any(word.value.endswith(".sh") for word in container.command) or bool(container.build)
    image = _IMAGES[vendor] if vendor and not has_own_script else _ANY
    ini = Ini(
        version_of(container.tag) if "pgbouncer" in container.repository else None, ContainerFiles(tree, container)
    )
    env = {**launch.env, **dict(_from_files(tree, container))} if vendor == "bitnami" else launch.env
    variables = dict(_variables(env, image))
    findings: list[Finding] = []
    file = _file(tree, container, launch)
    entries = {} if file else dict(_entries(env, image, vendor))
    if not (file or variables or entries) and (file := loose):
        tree.note("assumed", file.file, f"configures {name}, whose own pgbouncer.ini is not among these files")
    if file:
        ini.load(source(file, launch.env))
        findings += _beside_a_file(ini, variables, file) if image is not _ANY else ()
    else:
        findings += _from_variables(ini, variables, vendor)
        findings += _for_another_image(launch.env, image, variables, container) if image is not _ANY else ()
        for entry, line in entries.items():
            ini.add("databases", entry, as_template(line), line.place)
    listener = listening(ini, name, None if file else container.origin)
    made = listener.component.with_(file_limit=container.file_limit or _ulimit(launch))
    if not file and (why := _unseen(container, variables, entries)):
        gaps = {"default_pool_size": 1, "max_client_conn": 100, "pool_mode": "session"}
        made = made.with_(**{key: unknown(least, why) for key, least in gaps.items() if key not in made.given})
    port = listener.port if file or "listen_port" in variables else image.port
    tree.notes.update(dict.fromkeys(ini.notes))
    return Listener(made, port or 6432, listener.upstream, (*listener.findings, *findings))


def listening(ini: Ini, name: str, origin: Origin | None = None) -> Listener:
    upstream = {
        entry: Address(
            Text(HOLE if at.host is None else at.host.split(",")[0] or "localhost", *_place(at.origin)),
            Text(str(at.port)),
        )
        for entry, at in pgbouncer_ini_stack.addresses(ini).items()
    }
    made = pgbouncer_ini_stack.to_pooler(ini, name, origin)
    return Listener(made, pgbouncer_ini_stack.listen_port(ini), upstream, tuple(ini.findings))


def version_of(tag: Text) -> Value[str] | None:
    match = re.search(r"(?<![\d.])1\.\d{1,2}(?:\.\d+)?(?!\d)", tag.value)
    return Value(match[0], tag.place) if match else None


def _place(origin: Origin) -> tuple[str, int]:
    return origin.file or "", origin.line or 0


def _file(tree: Tree, container: Container, launch: Launch) -> Text | None:
    named = [word.value for call in launch.calls("pgbouncer") for word in call if word.value.endswith(".ini")]
    usual = ("/etc/pgbouncer/pgbouncer.ini", "/bitnami/pgbouncer/conf/pgbouncer.ini")
    for path in (*named, *usual):
        if text := container.file(tree, path):
            return text
    others = (container.file(tree, path) for path in container.paths() if re.fullmatch(_FILE, name_of(path)))
    return next((text for text in others if text and "[pgbouncer]" in text.value), None)


def _from_files(tree: Tree, container: Container) -> Iterator[tuple[str, Text]]:
    """Bitnami's images take any variable from the file that `NAME_FILE` names."""
    for variable, path in container.env.items():
        if (name := variable.removesuffix("_FILE")) != variable:
            text = container.file(tree, path.value) or hole(f"the file that {variable} names is not here", path)
            yield name, text.saying(text.value.strip()).named(name)


def _variables(env: Env, image: Image) -> Iterator[tuple[str, Text]]:
    for key in _SETTINGS:
        aliases = ("PGBOUNCER_PORT",) if key == "listen_port" and "POSTGRESQL_HOST" in image.host else ()
        if value := first(env, *aliases, *(prefix + key.upper() for prefix in image.prefixes)):
            yield key, value


def _from_variables(ini: Ini, variables: Mapping[str, Text], vendor: str) -> Iterator[Finding]:
    if vendor in ("bitnami", "edoburu"):
        by_image = Origin(Basis.DEFAULT, note=f"{vendor} image")
        ini.settings["ignore_startup_parameters"] = Value("extra_float_digits", by_image)
    running = Pooler.of(version=ini.version)
    for key, text in variables.items():
        value, origin = setting(text)
        if key in Pooler.declarations() and not running.has(key):  # An image writes only what its version has.
            yield ignored(f"{text.key} does nothing in {running.program}", origin, "use a newer image")
        elif key != "auth_file":
            ini.set(key, value, origin)


def _beside_a_file(ini: Ini, variables: Mapping[str, Text], file: Text) -> Iterator[Finding]:
    in_force = pgbouncer_ini_stack.to_pooler(ini)
    from_variables = Ini(ini.version)
    for key, text in variables.items():
        from_variables.set(key, *setting(text))
    wanted = pgbouncer_ini_stack.to_pooler(from_variables).given
    lost = [
        value.origin
        for key, value in wanted.items()
        if key in variables
        and value.known
        and getattr(in_force, key).known
        and value.value != getattr(in_force, key).value
    ]
    if lost:
        names = ", ".join(origin.key for origin in lost)
        message = f"the image does not read {names} when it is given a pgbouncer.ini, and that file says otherwise"
        yield ignored(message, lost[0], f"keep these settings in {file.file} alone")


def _for_another_image(env: Env, image: Image, read: Mapping[str, Text], container: Container) -> Iterator[Finding]:
    unread = {key: text for key, text in _variables(env, _ANY) if key not in read and key in Pooler.declarations()}
    if "POOL_SIZE" in env and "default_pool_size" not in read:
        unread["default_pool_size"] = env["POOL_SIZE"]
    if unread:
        names = ", ".join(text.key for text in unread.values())
        renamed = ", ".join(image.prefixes[0] + key.upper() for key in unread)
        origin = setting(next(iter(unread.values())))[1]
        yield ignored(f"{container.repository} does not read {names}", origin, f"write {renamed}")


def _entries(env: Env, image: Image, vendor: str) -> Iterator[tuple[str, Text]]:
    """The `[databases]` section that the image would write."""
    urls = first(env, "DATABASE_URLS", "DATABASE_URL") if "DB_HOST" in image.host else None
    host = first(env, *image.host)
    variable = next((name for name in image.host if first(env, name)), "")
    if urls:
        for match in re.finditer(r"(?:[^,]|,(?! *postgres))+", urls.value):
            url = address.of(urls.group(match))
            yield _entry(url.database, urls, host=url.host, port=url.port)
    elif variable == "POSTGRESQL_HOST" or (vendor == "bitnami" and not host):
        forced = env.get("PGBOUNCER_SET_DATABASE_USER", Text("")).true
        name = first(env, "PGBOUNCER_DATABASE") or Text("postgres")
        yield _entry(
            name,
            host or name,
            host=host or Text("postgresql"),
            port=first(env, "POSTGRESQL_PORT"),
            dbname=None if name.value == "*" else first(env, "POSTGRESQL_DATABASE"),
            user=(first(env, "POSTGRESQL_USERNAME") or Text("postgres")) if forced else None,
        )
    elif host and variable == "DATABASES_HOST":
        sizes = {
            key: first(env, f"DATABASES_{key.upper()}") for key in ("pool_size", "pool_mode", "max_db_connections")
        }
        yield _entry(
            first(env, "DATABASES_CLIENT_SIDE_DBNAME"),
            next(filter(None, sizes.values()), host),
            host=host,
            port=first(env, "DATABASES_PORT"),
            dbname=first(env, "DATABASES_DBNAME"),
            user=first(env, "DATABASES_USER") or Text("postgres"),
            **sizes,
        )
    elif host:
        yield _entry(first(env, "DB_NAME"), host, host=host, port=first(env, variable.replace("HOST", "PORT")))
    lines = takewhile(lambda name: name in env, (f"PGBOUNCER_DSN_{number}" for number in count()))
    for text in (*(env[name] for name in lines), *filter(None, [first(env, "DATABASES")])):
        for match in re.finditer(r"(?:^|,) *([\w*-]+) *= *((?:[^,]|,(?! *[\w*-]+ *= *host))*)", text.value):
            yield match[1], text.group(match, 2)


def _entry(name: Text | None, at: Text, /, **pairs: Text | None) -> tuple[str, Text]:
    def plain(text: Text) -> str:
        return text.value if text.known and re.fullmatch(r"[\w.*/@-]+", text.value) else HOLE

    line = " ".join(f"{key}={plain(text)}" for key, text in pairs.items() if text)
    return plain(name).replace(HOLE, "*") if name else "*", Text(line, at.file, at.line)


def _unseen(container: Container, variables: Mapping[str, Text], entries: Mapping[str, Text]) -> str:
    """Why the settings that were not found cannot be taken for defaults, if they cannot."""
    gaps = [source for source in container.missing if not (source.startswith("Secret") and variables)]
    if gaps and "default_pool_size" not in variables:
        return f"it may be set in {gaps[0]}, which is not in these files"
    if not entries or any(mount.target.endswith("pgbouncer.ini") for mount in container.mounts):
        return "" if variables else "its pgbouncer.ini is not in these files"
    return ""


def _ulimit(launch: Launch) -> Value[int] | None:
    limits = (shell.option(call, "-n") for call in launch.calls("ulimit"))
    return next((limit.count(1, 1 << 31) for limit in limits if limit), None)
