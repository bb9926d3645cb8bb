"""A run as one HTML file that needs nothing else, and the page frame that it shares with the explorer."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from secrets import token_urlsafe
from typing import Final

import msgspec

from pgweir.sim.result import Result

STATIC: Final = Path(__file__).with_name("static")

_LIBRARIES: Final = {
    "preact": "vendor/preact/preact.mjs",
    "preact/hooks": "vendor/preact/hooks.mjs",
    "htm": "vendor/htm/htm.mjs",
    "uplot": "vendor/uplot/uPlot.esm.js",
}
_STYLES: Final = ("vendor/uplot/uPlot.min.css", "theme.css", "run.css")
_FONT: Final = "vendor/inter/inter-latin-wght-normal.woff2"
_MEDIA_TYPES: Final = {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


def simulation_page(result: Result, *, measured: Result | None = None) -> str:
    """The report of a simulation or, with `measured`, of a real run beside its prediction."""
    notices = "\n".join(path.read_text(encoding="utf-8") for path in sorted(STATIC.glob("vendor/*/LICENSE")))
    data = {"result": result, "measured": measured}
    return page(result.title, _embedded, _embedded("report.js"), data) + (
        f"<template>It includes htm, Inter, Preact and uPlot, under these licences.\n{escape(notices)}</template>\n"
    )


def page(title: str, locate: Callable[[str], str], script: str, data: object, styles: Iterable[str] = ()) -> str:
    """A page that runs `script` on `data`. `locate` gives the address of a file in `STATIC`.

    Shared modules import each other by the names in the import map, so they run the same from a server and a file.
    """
    modules = _LIBRARIES | {f"pgweir/{path.name}": path.name for path in sorted(STATIC.glob("*.js"))}
    imports = {"imports": {name: locate(file) for name, file in modules.items()}}
    links = "".join(f'<link rel="stylesheet" href="{href}">' for href in (*map(locate, _STYLES), *styles))
    nonce = token_urlsafe()
    policy = (
        f"default-src 'self' data:; script-src 'nonce-{nonce}'; style-src 'self' data: 'nonce-{nonce}';"
        " style-src-attr 'unsafe-inline'; base-uri 'none'"
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)} · pgweir</title>
<link rel="icon" href="{locate("icon.svg")}">
{links}
<style nonce="{nonce}">@font-face {{ font-family: Inter; font-weight: 100 900; src: url("{locate(_FONT)}") }}</style>
<script type="importmap" nonce="{nonce}">{_json(imports)}</script>
<script type="application/json" id="data">{_json(data)}</script>
<script type="module" nonce="{nonce}" src="{script}"></script>
<div id="app"></div>
<noscript>This page needs JavaScript.</noscript>
"""


def _embedded(file: str) -> str:
    path = STATIC / file
    return f"data:{_MEDIA_TYPES[path.suffix]};base64,{b64encode(path.read_bytes()).decode()}"


def _json(data: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")
