"""The explorer's routes.

A POST's body is a scenario or, with `?start=NAME`, the moves made since that start. A start is a stack that the
server read when it began, or an example, so nothing in a request is ever used as a path.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Final

import msgspec
from msgspec import structs
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pgweir.analysis import cascade
from pgweir.readers.load import stack_from_tables
from pgweir.readers.scenario_writer import to_toml
from pgweir.report import html
from pgweir.stack import InputError, Stack, nearest
from pgweir.stack.forms import Count, Form, Number
from pgweir.web import jobs
from pgweir.web.controls import controls, focus_on
from pgweir.web.gallery import Start, starts
from pgweir.web.guard import Guard
from pgweir.web.moves import moved, parsed
from pgweir.web.workers import Workers, briefly

MAX_BODY_BYTES: Final = 512 << 10

_JSON: Final = "application/json"
_STATIC: Final = Path(__file__).with_name("static")


def application(stacks: Sequence[Stack], host: str) -> Starlette:
    explorer = Explorer(starts(stacks))
    api = (explorer.evaluate, explorer.simulate, explorer.plan, explorer.scenario)
    return Starlette(
        routes=[
            Route("/", explorer.page),
            *(Route(f"/api/{answer.__name__}", answer, methods=["POST"]) for answer in api),
            Mount("/static", StaticFiles(directory=_STATIC)),
            Mount("/shared", StaticFiles(directory=html.STATIC)),
        ],
        middleware=[Middleware(Guard, host)],
        exception_handlers={InputError: _refusal},
        max_body_size=MAX_BODY_BYTES,
    )


class Explorer:
    def __init__(self, starts: dict[str, tuple[Start, Stack]]) -> None:
        self._starts = starts
        self._workers = Workers(preload=jobs.__name__)

    async def page(self, _: Request) -> Response:
        data = [start for start, _ in self._starts.values()]
        styles = [f"static/{path.name}" for path in sorted(_STATIC.glob("*.css"))]
        return HTMLResponse(html.page("Explorer", "./shared/{}".format, "static/main.js", data, styles))

    async def evaluate(self, request: Request) -> Response:
        stack = await self._stack(request)
        with briefly():
            if "start" in request.query_params:
                return _json(_view(stack, request.query_params.get("focus", "")))
            return _json(_cascade(stack))

    async def simulate(self, request: Request) -> Response:
        stack, quick = await self._stack(request), "quick" in request.query_params
        return await _while_wanted(request, self._workers.run(jobs.simulation, stack, _seed(request), quick))

    async def plan(self, request: Request) -> Response:
        stack, headroom = await self._stack(request), _parameter(request, "headroom", Number(10), "0")
        start, original = self._starts.get(request.query_params.get("start", ""), (None, None))
        files = original if start and not start.layer else None
        return await _while_wanted(request, self._workers.run(jobs.planning, stack, _seed(request), headroom, files))

    async def scenario(self, request: Request) -> Response:
        stack = await self._stack(request)
        with briefly():
            return Response(to_toml(stack), media_type="application/toml")

    def _original(self, name: str) -> Stack:
        if name not in self._starts:
            raise InputError(f"is neither an example nor your files{nearest(name[:80], self._starts)}", key="start")
        return self._starts[name][1]

    async def _stack(self, request: Request) -> Stack:
        body, start = await request.body(), request.query_params.get("start")
        with briefly():
            if start is None:
                return stack_from_tables(_decoded(body, dict[str, object]))
            return moved(self._original(start), _decoded(body, dict[str, str]))


def _cascade(stack: Stack, service: str = "") -> dict[str, object]:
    report, sweep, timeline = cascade(stack, service)
    return structs.asdict(report) | {"sweep": sweep, "timeline": timeline}


def _view(stack: Stack, chosen: str) -> dict[str, object]:
    """What the page draws: the cascade through the chosen node, and the controls along that path."""
    focus = focus_on(stack, chosen)
    page = {"controls": controls(stack, focus), "loaded": any(service.load.steps for service in stack.services)}
    return _cascade(stack, focus.service.name if focus.service else "") | page


def _decoded[T](body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the body is not the JSON object that was expected: {error}") from None


def _parameter[T](request: Request, name: str, form: Form[T], default: str) -> T:
    try:
        return parsed(form, request.query_params.get(name, default))
    except ValueError as error:
        raise InputError(str(error), key=name) from None


def _seed(request: Request) -> int:
    return _parameter(request, "seed", Count(0, 2**32), "1")


async def _while_wanted(request: Request, job: Awaitable[bytes]) -> Response:
    """The job's answer. The page hangs up on a question that a later move has made stale, and that ends the job."""
    answer, hang_up = asyncio.ensure_future(job), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((answer, hang_up), return_when=asyncio.FIRST_COMPLETED)
        return Response(answer.result(), media_type=_JSON) if answer.done() else Response(status_code=499)
    finally:
        answer.cancel()
        hang_up.cancel()


async def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, InputError)
    return _json({"error": {"key": error.key, "message": error.cause}}, 422)


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type=_JSON)
