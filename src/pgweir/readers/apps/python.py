"""Which of a Python project's pools a given command opens."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Final

from msgspec import Struct, structs

from pgweir.readers.apps import python_pools
from pgweir.readers.apps.model import Client, Project, Start, names
from pgweir.readers.apps.python_evaluator import Evaluator
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.python_values import Function, Scope, Val
from pgweir.readers.environments import environment_in, rank_of
from pgweir.readers.syntax.text import Text
from pgweir.readers.tree import join, name_of
from pgweir.stack import Origin, Value

_FLASK_URL: Final = "SQLALCHEMY_DATABASE_URI"
_SITE: Final = re.compile(rf"\b(?:{'|'.join(python_pools.CONSTRUCTORS)})(?:\(| as )|{_FLASK_URL}['\"\]]* *[=:]")
_LIBRARY: Final = re.compile(r"sqlalchemy|sqlmodel|asyncpg|psycopg", re.IGNORECASE)
_ONE_OFF: Final = re.compile(
    r"(?:^|/)(?:scripts?|tools|bin|alembic|migrations?|seeds?|notebooks?|commands)/"
    r"|(?:^|/)(?:test|conftest|seed|migrat|init_db|create_|setup|check_|debug|fix_|reset|backfill|bench)[^/]*$|_test\.py$"
)
_SESSION_SQL: Final = {
    "advisory-locks": re.compile(r"^[^#\n]*SELECT pg_(?:try_)?advisory_lock\(", re.IGNORECASE | re.MULTILINE),
    "listen": re.compile(r"""^[^#\n]*(?:execute\((?:text\()?f?["']LISTEN )""", re.MULTILINE),
}
_MAX_CALLERS: Final = 3

type Definition = ast.FunctionDef | ast.AsyncFunctionDef


class _Code(Struct, frozen=True):
    """What a command can import."""

    reached: list[str]
    sites: list[str]
    """The files among them that seem to make a pool."""
    session_features: Value[tuple[str, ...]] | None


def _code(project: Project, modules: Modules, entries: Sequence[str], *, imports_by_name: bool) -> _Code:
    def sites(files: Sequence[str]) -> list[str]:
        return [text.file for text in filter(None, map(project.tree.read, files)) if _has_site(text.value)]

    reached = modules.reachable(entries)
    serves = ("uvicorn.run(" in text.value for text in filter(None, map(project.tree.read, entries)))
    if not (files := sites(reached)) and (imports_by_name or not entries or any(serves)):
        own = project.called(r".*\.py")
        reached = [file for file in own if file in project.tree.named or not _is_one_off(project, file)]
        files = sites(reached)
    return _Code(reached, files, names(_session_features(project, reached)) if files else None)


def _has_site(text: str) -> bool:
    has_a_word = "_engine" in text or "Pool" in text or "create_pool" in text or _FLASK_URL in text
    return has_a_word and bool(_SITE.search(text) and _LIBRARY.search(text))


def clients(start: Start, modules: Modules) -> list[Client]:
    project, entries = start.project, tuple(_entries(start, modules))
    by_name = bool(start.launch.calls("celery", "arq", "rq", "dramatiq", "procrastinate", "taskiq"))
    code = project.once((entries, by_name), lambda: _code(project, modules, entries, imports_by_name=by_name))
    if not (files := code.sites):
        return []
    evaluator = Evaluator(modules, start.env, python_pools.CONSTRUCTORS)
    for file in files:
        evaluator.module(file)
    for file in files:
        _call_factories(start, modules, evaluator, file, code.reached, closing=False)
    for file in () if evaluator.calls else files:  # A pool that its own function closes counts only if it is alone.
        if not _ONE_OFF.search(start.tree.relative(file)):
            _call_factories(start, modules, evaluator, file, code.reached, closing=True)
    made = [_flask(start, evaluator, files), *(python_pools.client(start, call) for call in evaluator.calls)]
    found = _lasting(start, [client for client in made if client and not client.address.foreign])
    for client in found:
        start.tree.note("read", client.pool.origin.file or "", client.pool.program)
    if len(found) == 1:
        found = [structs.replace(found[0], traits={**found[0].traits, "session_features": code.session_features})]
    return found


def _is_one_off(project: Project, file: str) -> bool:
    return bool(_ONE_OFF.search(file.removeprefix(project.folder + "/")))


def _entries(start: Start, modules: Modules) -> Iterator[str]:
    """The modules that the command names: `app.main:app`, `-m worker`, `-A tasks` or `run.py`."""
    # The project's folder may bear a module's name, but is not what is imported.
    own, root = start.project.files, join(start.project.folder, "__init__.py")
    for command in start.launch.commands:
        for before, word in pairwise(command):
            name = word.value.removeprefix("--app=").partition(":")[0]
            is_module = ":" in word.value or before.value in ("-m", "-A", "--app", "arq") or name != word.value
            if before.value in ("-c", "--config") or not (is_module or name.endswith(".py")):
                continue
            path = name.removeprefix("./").removeprefix("/app/").removesuffix(".py").replace(".", "/")
            for candidate in (f"{path}/__main__", path, path.rpartition("/")[0]):
                if files := [file for file in modules.ending_in(candidate) if file in own and file != root]:
                    if not _is_one_off(start.project, files[0]) or len(start.launch.commands) == 1:
                        yield min(files, key=len)
                    break


def _definitions(module: ast.Module | None) -> Iterator[tuple[str, Definition]]:
    """Each function and method, after the name of its class."""
    for node in module.body if module else ():
        for member in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                yield getattr(node, "name", "") if member is not node else "", member


def _source(start: Start, file: str, node: Definition) -> str:
    text = start.tree.read(file)
    return "\n".join(text.value.split("\n")[node.lineno - 1 : node.end_lineno]) if text else ""


def _call_factories(
    start: Start, modules: Modules, evaluator: Evaluator, file: str, reached: Sequence[str], *, closing: bool
) -> None:
    """Reach the calls that stand in functions: through their callers if possible, since those know the arguments."""
    for owner, node in _definitions(modules.parse(file)):
        source = _source(start, file, node)

        def was_reached(node: Definition = node) -> bool:
            lines = range(node.lineno, (node.end_lineno or 0) + 1)
            return any(call.at.file == file and call.at.line in lines for call in evaluator.calls)

        closes = bool(re.search(r"\.(?:dispose|close)\(\)", source)) and "yield" not in source
        if not _SITE.search(source) or was_reached() or closes != closing:
            continue
        takes_arguments = owner or node.args.args or node.args.kwonlyargs
        for caller in _callers(start, reached, owner or node.name) if takes_arguments else ():
            scope = evaluator.module(caller)
            for its_owner, its_node in _definitions(modules.parse(caller)):
                if (
                    not was_reached()
                    and f"{owner or node.name}(" in _source(start, caller, its_node)
                    and its_node is not node
                ):
                    _invoke(evaluator, scope, its_owner, its_node.name)
        if not was_reached():
            _invoke(evaluator, evaluator.module(file), owner, node.name)


def _callers(start: Start, files: Sequence[str], name: str) -> list[str]:
    call = re.compile(rf"(?<!def )(?<!class )\b{re.escape(name)}\(")
    texts = start.project.holding(r".*\.py", rf"{re.escape(name)}\(")
    return [text.file for text in texts if call.search(text.value) and text.file in files][:_MAX_CALLERS]


def _invoke(evaluator: Evaluator, module: Scope, owner: str, name: str) -> None:
    at = Text("", module.file)
    receiver: Val | None = module
    if owner:
        kind = module.names.get(owner)
        instances = (
            one for one in module.names.values() if isinstance(one, Scope) and kind in one.bases and one.is_instance
        )
        receiver = next(instances, None) or (kind and evaluator.call(kind, [], {}, at))
    if (
        isinstance(receiver, Scope)
        and name != "__init__"
        and isinstance(found := evaluator.attribute(receiver, name), Function)
    ):
        evaluator.call(found, [], {}, at)


def _flask(start: Start, evaluator: Evaluator, files: Sequence[str]) -> Client | None:
    """Flask-SQLAlchemy takes its engine's arguments from the application's configuration."""
    options = "SQLALCHEMY_ENGINE_OPTIONS"
    if any(call.name.endswith("_engine") for call in evaluator.calls):
        return None
    for file in files:
        module = evaluator.module(file)
        kinds = [one for one in module.names.values() if isinstance(one, Scope) and one.node and one.file == file]
        kinds.sort(
            key=lambda kind: rank_of(environment_in(re.sub(r"(?=[A-Z])", " ", kind.node.name if kind.node else "")))
        )
        for scope in (*kinds, module, Scope(file, evaluator.stored)):
            if url := evaluator.attribute(scope, _FLASK_URL):
                text = start.tree.read(file) or Text("")
                at = text[text.value.find(_FLASK_URL) :].saying("")
                arguments = evaluator.attribute(scope, options) or evaluator.stored.get(options)
                return python_pools.sqlalchemy(start, url, python_pools.mapping(arguments), at)
    return None


def _lasting(start: Start, found: list[Client]) -> list[Client]:
    """One client per pool. Beside another, an engine of no stated size is a passing helper or a twin for scripts.

    The exception is one in the same file that leads elsewhere, such as to a replica.
    """
    distinct: dict[object, Client] = {}
    for client in found:
        distinct.setdefault((client.pool.origin, client.address.hostname), client)
    # One call that was reached both with and without its arguments is one pool.
    placed = {client.pool.origin for client in distinct.values() if client.address.hostname}
    found = [one for one in distinct.values() if one.address.hostname or one.pool.origin not in placed]
    kept = [client for client in found if "max_size" in client.pool.given]
    kept = kept or [client for client in found if client.pool.kind.value != "none"][:1] or found[:1]
    for client in (client for client in found if not any(client is one for one in kept)):
        where = client.pool.origin
        targets = [_target(one) for one in kept if one.pool.origin.file == where.file]
        if targets and _target(client) not in targets and all(map(all, (*targets, _target(client)))):
            kept.append(client)
        else:
            start.tree.note("assumed", where.file or "", f"the engine on line {where.line} is not a lasting pool")
    return [structs.replace(one, label=name_of(one.pool.origin.file or "").removesuffix(".py")) for one in kept]


def _target(client: Client) -> tuple[object, ...]:
    where = client.address
    return where.hostname, where.port_number, where.database and where.database.known and where.database.value


def _session_features(project: Project, files: Sequence[str]) -> Iterator[tuple[str, Origin]]:
    for text in filter(None, map(project.tree.read, files)):
        if "advisory_lock" in text.value or "LISTEN " in text.value:
            for feature, pattern in _SESSION_SQL.items():
                if (match := pattern.search(text.value)) and not re.search(
                    r"(?:asyncpg|psycopg2?)\.connect\(", text.value
                ):
                    yield feature, text.group(match).place
