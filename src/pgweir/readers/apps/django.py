"""Django's `DATABASES`, as the settings module in force leaves it."""

import re
from collections.abc import Iterator
from typing import Any, Final

from pgweir.readers.apps import python_pools
from pgweir.readers.apps.model import Client, Project, Start, names, seconds
from pgweir.readers.apps.python_evaluator import Evaluator
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.python_pools import Options, given, mapping
from pgweir.readers.apps.python_values import Literal, Scope, is_none, text_of, truth
from pgweir.readers.environments import environment_in, rank_of
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, first
from pgweir.readers.tree import name_of
from pgweir.stack import NEVER, AppPool, Value, rejected

VARIABLE: Final = "DJANGO_SETTINGS_MODULE"


def settings_files(project: Project) -> list[str]:
    """Modules that set `DATABASES` or build on one that does, the likeliest to be production's first."""
    return project.once("settings", lambda: _settings_files(project))


def _settings_files(project: Project) -> list[str]:
    def is_settings(file: str) -> bool:
        return bool(re.search("(?i)settings|conf", project.tree.relative(file))) or file in project.tree.named

    texts = {
        file: text.value
        for file in project.called(r".*\.py")
        if is_settings(file) and (text := project.tree.read(file))
    }
    if not any(re.search(r"^[ \t]*+DATABASES\b", text, re.MULTILINE) for text in texts.values()):
        return []
    files = [file for file, text in texts.items() if re.search(r"\bDATABASES\b|import \*", text)]
    return sorted(files, key=lambda file: (rank_of(environment_in(name_of(file))), "base" in name_of(file), len(file)))


def clients(start: Start, modules: Modules) -> list[Client]:
    file = _in_force(start, modules)
    if not file:
        return []
    evaluator = Evaluator(modules, start.env)
    scope = evaluator.module(file)
    databases = mapping(evaluator.attribute(scope, "DATABASES") or _in_a_class(start, evaluator, scope))
    start.tree.note("read", file, "Django's settings")
    return [
        client
        for alias, database in databases.items()
        if (client := _client(start, "" if alias == "default" else alias, mapping(database), Text("", file, 1)))
    ]


def _in_force(start: Start, modules: Modules) -> str | None:
    candidates = settings_files(start.project)
    flags = (shell.option(command, "--settings") for command in start.launch.commands)
    chosen = next(filter(None, flags), None) or first(start.env, VARIABLE)
    for name in [chosen.value] if chosen and chosen.known else _defaults(start):
        path = name.removesuffix(".py").replace(".", "/")
        inside = (file for file in modules.ending_in(path) if file in start.project.files)
        if file := name if name in candidates else next(inside, None):
            if not (chosen or len(candidates) < 2 or environment_in(name_of(candidates[0])) != "prod"):
                start.tree.note("assumed", file, f"is the settings module, since {VARIABLE} is not set")
            return file
    usable = (file for file in candidates if file in start.tree.named or environment_in(name_of(file)) != "test")
    return next(usable, None)


def _defaults(start: Start) -> Iterator[str]:
    for pattern in (r"[wa]sgi\.py", r"manage\.py"):
        for text in start.project.texts(pattern):
            yield from re.findall(rf"""{VARIABLE}["'],\s*["']([\w.]+)""", text.value)


def _in_a_class(start: Start, evaluator: Evaluator, module: Scope) -> Any:
    """django-configurations keeps each environment's settings in a class."""
    name = first(start.env, "DJANGO_CONFIGURATION")
    kinds = [key for key, value in module.names.items() if isinstance(value, Scope) and value.node]
    kinds.sort(key=lambda key: (not name or key != name.value, rank_of(environment_in(key))))
    return next(filter(None, (evaluator.attribute(module.names[key], "DATABASES") for key in kinds)), None)


def _client(start: Start, alias: str, database: Options, module: Text) -> Client | None:
    engine = text_of(database.get("ENGINE"), module)
    if "ENGINE" not in database or (engine.known and not re.search("postg|psql|timescale|pgsql", engine.value)):
        return None
    written = (value.text for value in database.values() if isinstance(value, Literal))
    at = next((text for text in written if text.file.endswith(".py")), module)
    at = Text("", at.file, at.line)
    parts = (given(database, key, at) for key in ("HOST", "PORT", "NAME", "USER"))
    where = Address(*parts, scheme="postgres" if engine.known else "")  # type: ignore[misc,arg-type]
    options = mapping(database.get("OPTIONS"))
    age = database.get("CONN_MAX_AGE")
    lifetime = Value(NEVER, text_of(age, at).place) if is_none(age) else age and seconds(text_of(age, at), zero=0)
    if "pool" in options and truth(options["pool"]) is not False:
        sizes = mapping(options["pool"])
        inside = next((value.text for value in (options["pool"], *sizes.values()) if isinstance(value, Literal)), at)
        pool = python_pools.psycopg(start, sizes, Text("", inside.file, inside.line))
        if lifetime and lifetime.known and lifetime.value:
            message = "Django raises an error: its pool does not support persistent connections"
            start.findings.append(rejected(message, lifetime.origin, "set CONN_MAX_AGE to 0"))
    else:
        pool = AppPool.of("", at.place, kind=Value("django", at.place), max_lifetime=lifetime or None)
    binds = truth(options.get("server_side_binding", [])) and given(options, "prepare_threshold", at)
    pool = pool.with_(prepared_statements=Value(bool(binds), at.place))
    traits = python_pools.startup(where, options)
    if truth(database.get("DISABLE_SERVER_SIDE_CURSORS", [])) is False and (use := _iterator(start.project)):
        traits["session_features"] = names([("held-cursors", use.place)])
    return Client(where, pool, alias, traits, per_thread=True)


def _iterator(project: Project) -> Text | None:
    """Outside a transaction, `QuerySet.iterator()` declares a cursor WITH HOLD."""
    for text in project.holding(r"(?!test).*\.py", r"\.iterator\("):
        if "/migrations/" not in text.file and (match := re.search(r"\.iterator\(", text.value)):
            return text.group(match)
    return None
