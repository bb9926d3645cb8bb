"""How many processes a command starts, and how many requests each handles at once."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct

from pgweir.readers.apps import other_languages
from pgweir.readers.apps.model import Start
from pgweir.readers.apps.python_evaluator import Evaluator
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.python_values import text_of
from pgweir.readers.apps.ruby import Ruby
from pgweir.readers.apps.spring_properties import files_of
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.shell import option
from pgweir.readers.syntax.text import Text, first
from pgweir.readers.tree import join, name_of
from pgweir.stack import AppPool, Basis, Origin, Service, Value, unknown

type Command = Sequence[Text]

_MOST: Final = 4096
_ONE_PROCESS: Final = frozenset((
    "hikari", "r2dbc", "pgx", "database-sql", "npgsql", "node-postgres", "prisma", "prisma-6", "knex", "sequelize",
))  # fmt: skip


class Workers(Struct, frozen=True):
    processes: Value[int]
    threads: Value[int] | None = None
    """None where nothing limits them, as under asyncio."""


def workers(start: Start, modules: Modules, pool: AppPool) -> Workers:
    """By the command that starts them or, if that is not known, by what is usual where such a pool is used."""
    if started := list(_by_command(start, modules)):
        return _together(started) if start.launch.side_by_side else started[0]
    if pool.kind.value == "rails" and not start.launch.commands and _puma_file(start):
        return _puma(start, modules)
    if not start.launch.commands and _config_file(start, "gunicorn.conf.py"):
        return _gunicorn(start, modules, ())
    if count := first(start.env, "WEB_CONCURRENCY", "GUNICORN_WORKERS", "UVICORN_WORKERS", "WORKERS", "API_WORKERS"):
        return Workers(_count(count, _default(1, "")))
    if pool.kind.value in _ONE_PROCESS or other_languages.library(start.project) or files_of(start.project):
        return Workers(Service().processes)
    return Workers(unknown(1, "the command that starts its workers is not in these files"))


def _by_command(start: Start, modules: Modules) -> Iterator[Workers]:
    """For each program that is found, or for each of its commands if they all run."""
    for program, read in _PROGRAMS.items():
        calls = start.launch.calls(program)
        # A script that can start a server either way reloads it only in development.
        calls = [call for call in calls if not any(word.value == "--reload" for word in call)] or calls
        found = [each for call in calls if (each := read(start, modules, call))]
        if start.launch.side_by_side or len({each.processes.value for each in found}) < 2:
            yield from found
        else:
            least = min(found, key=lambda each: each.processes.value)
            yield Workers(unknown(least.processes.value, f"{program} is started in several ways"), least.threads)


def _together(several: Sequence[Workers]) -> Workers:
    counts = [each.processes for each in several]
    origin = next((count.origin for count in counts if not count.known), counts[0].origin)
    threads = [each.threads for each in several if each.threads]
    most = max(threads, key=lambda count: count.value) if len(threads) == len(several) else None
    return Workers(Value(min(sum(count.value for count in counts), _MOST), origin), most)


def _default(value: int, program: str) -> Value[int]:
    return Value(value, Origin(Basis.DEFAULT, note=program))


def _count(text: Text | None, otherwise: Value[int]) -> Value[int]:
    if text and text.value == "auto":
        return text.unknown(1, "it follows the number of CPUs")
    return text.count(1, _MOST) if text else otherwise


def _config_file(start: Start, path: str) -> str | None:
    wanted = path.removeprefix("python:").replace(".", "/") + ".py" if path.startswith("python:") else path
    namesakes = start.project.called(re.escape(name_of(wanted)))
    return min(namesakes, key=lambda file: (not file.endswith(wanted.removeprefix("./")), len(file)), default=None)


def _gunicorn(start: Start, modules: Modules, call: Command) -> Workers:
    call = [*shell.words(start.env.get("GUNICORN_CMD_ARGS", Text(""))), *call]
    named = option(call, "-c", "--config")
    file = _config_file(start, named.value if named else "gunicorn.conf.py")
    config = Evaluator(modules, start.env).module(file).names if file else {}

    def setting(name: str, *flags: str) -> Text | None:
        in_file = text_of(config[name], Text("", file or "")) if name in config else None
        return option(call, *flags, "--" + name.replace("_", "-")) or in_file

    default = _default(1, "gunicorn") if file or not named else named.unknown(1, "gunicorn's configuration is not here")
    processes = _count(setting("workers", "-w") or first(start.env, "WEB_CONCURRENCY"), default)
    kind = setting("worker_class", "-k")
    if not kind or kind.value in ("sync", "gthread"):
        return Workers(processes, _count(setting("threads"), default))
    if kind.value in ("gevent", "eventlet"):
        return Workers(
            processes, (text.count(1) if (text := setting("worker_connections")) else _default(1000, "gunicorn"))
        )
    return Workers(processes)


def _uvicorn(start: Start, modules: Modules, call: Command) -> Workers:
    reloads = any(word.value == "--reload" for word in call)
    count = (
        None if reloads else option(call, "--workers", "-w") or first(start.env, "UVICORN_WORKERS", "WEB_CONCURRENCY")
    )
    limit = option(call, "--limit-concurrency")
    return Workers(_count(count, _default(1, shell.program(call[0]))), limit.count(1) if limit else None)


def _uwsgi(start: Start, modules: Modules, call: Command) -> Workers:
    named = next((word for word in call if word.value.endswith(".ini")), None)
    file = named and _config_file(start, named.value)
    config = shell.dotenv(text) if file and (text := start.tree.read(file)) else {}
    default = _default(1, "uWSGI") if file or not named else named.unknown(1, "uWSGI's configuration is not here")
    processes = option(call, "-p", "--processes", "--workers") or first(config, "processes", "workers")
    return Workers(_count(processes, default), _count(option(call, "--threads") or first(config, "threads"), default))


def _celery(start: Start, modules: Modules, call: Command) -> Workers | None:
    words = {word.value for word in call}
    if "worker" not in words:
        return Workers(_default(1, "Celery"), _default(1, "Celery")) if "beat" in words else None
    count = option(call, "-c", "--concurrency") or first(start.env, "CELERY_WORKER_CONCURRENCY")
    if scale := option(call, "--autoscale"):
        count = scale[: (scale.value + ",").index(",")].named("--autoscale")
    count = count or _in_source(start, r"(?i)\b(?:celery_)?worker_concurrency['\"]? *[=:] *([0-9]+)")
    concurrency = _count(count, call[0].unknown(1, "Celery starts one process per CPU of the host"))
    pool = option(call, "-P", "--pool")
    if not pool or pool.value in ("prefork", "processes"):
        return Workers(concurrency, _default(1, "Celery"))
    return Workers(Value(1, pool.place), Value(1, pool.place) if pool.value == "solo" else concurrency)


def _in_source(start: Start, pattern: str) -> Text | None:
    for text in start.project.holding(r"(?!test).*\.py", pattern):
        if match := re.search(pattern, text.value):
            return text.group(match, 1).named(re.split(r"\W", match[0])[0], "{} = {}")
    return None


def _puma_file(start: Start, named: Text | None = None) -> Text | None:
    path = named.value.removeprefix("/app/") if named else "config/puma.rb"
    return start.tree.script(start.tree.read(join(start.project.folder, path)))


def _puma(start: Start, modules: Modules, call: Command = ()) -> Workers:
    file = _puma_file(start, option(call, "-C", "--config")) if start.project.files else None
    ruby = Ruby(modules, start.env, file.file if file else "")
    config: dict[str, Text] = {}
    for line in file.lines() if file else ():
        ruby.assign(line)
        if match := re.fullmatch(r"(workers|threads)\b *(?![ =])(.+?)(?: +(?:if|unless) .*| +#.*)?", line.value):
            arguments = line.group(match, 2)
            wrapped = re.fullmatch(r"\(.*,.*\)", arguments.value) and "ENV" not in arguments.value
            config[match[1]] = ruby.values(arguments[1:-1] if wrapped else arguments)[-1].named(match[1], "{} {}")
    count = option(call, "-w", "--workers") or config.get("workers") or first(start.env, "WEB_CONCURRENCY")
    threads = (
        option(call, "-t", "--threads") or config.get("threads") or first(start.env, "PUMA_MAX_THREADS", "MAX_THREADS")
    )
    processes = Value(1, count.place) if count and count.value in ("0", "") else _count(count, _default(1, "Puma"))
    most = threads and threads[threads.value.rfind(":") + 1 :]
    return Workers(processes, _count(most, _default(5, "Puma") if file else unknown(1, "there is no config/puma.rb")))


def _rails(start: Start, modules: Modules, call: Command) -> Workers | None:
    return _puma(start, modules) if {"server", "s"} & {word.value for word in call} else None


def _sidekiq(start: Start, modules: Modules, call: Command) -> Workers:
    threads = option(call, "-c", "--concurrency")
    return Workers(_default(1, "Sidekiq"), threads.count(1) if threads else None)


def _pm2(start: Start, modules: Modules, call: Command) -> Workers:
    copies = option(call, "-i", "--instances")
    return Workers(copies.count(1, _MOST) if copies else call[0].unknown(1, "PM2's configuration is not read"))


def _single(start: Start, modules: Modules, call: Command) -> Workers | None:
    """A script is one process, unless it starts a server itself. One that another command follows only prepares."""
    is_wrapper = any(shell.program(word) in _PROGRAMS for word in call[1:])  # As in `python -m gunicorn`.
    if is_wrapper or call[-1] is not start.launch.commands[-1][-1]:
        return None
    script = next((word for word in call if word.value.endswith(".py")), None)
    module = option(call, "-m")
    path = script.value if script else f"python:{module.value}" if module else None
    file = path and _config_file(start, path)
    text = start.tree.read(file) if file else None
    if text and (match := re.search(r"uvicorn\.run\([^)]*\bworkers *= *([^,)\n]+)", text.value)):
        return Workers(text.group(match, 1).named("workers").count(1, _MOST))
    is_command = script and name_of(script.value) == "manage.py" and not any("runserver" in word.value for word in call)
    return Workers(Value(1, call[0].place), Value(1, call[0].place) if is_command else None)


_PROGRAMS: Final[Mapping[str, Callable[[Start, Modules, Command], Workers | None]]] = {
    "gunicorn": _gunicorn,
    "uwsgi": _uwsgi,
    **dict.fromkeys(("uvicorn", "fastapi", "hypercorn", "granian"), _uvicorn),
    "puma": _puma,
    "rails": _rails,
    "celery": _celery,
    "sidekiq": _sidekiq,
    **dict.fromkeys(("pm2", "pm2-runtime"), _pm2),
    **dict.fromkeys(("daphne", "flask", "python", "python3", "arq", "streamlit", "node", "java", "dotnet"), _single),
}
