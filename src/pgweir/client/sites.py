"""Places in the application's source, worked out from what an acquire recorded."""

import linecache
from collections.abc import Iterable
from functools import lru_cache
from itertools import batched
from types import CodeType
from typing import Any, Final

from msgspec import Struct

from pgweir.client.engine.callers import is_installed
from pgweir.client.redaction import redacted


class Site(Struct, frozen=True):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}" if self.line else self.file


NOWHERE: Final = Site("an unknown line", 0, "")
"""As when `create_task` or `gather` is given the acquire itself, so that no frame of the application is running."""


def sites_of(trail: list[Any]) -> tuple[Site, ...]:
    """Innermost first. Frames of installed packages come last, so that the first is a line that the user wrote."""
    sites = (Site(code.co_filename, _line(code, at), code.co_qualname) for code, at in batched(trail, 2, strict=True))
    return tuple(sorted(sites, key=lambda site: is_installed(site.file))) or (NOWHERE,)


def listing(sites: Iterable[Site]) -> list[str]:
    """In the form of a traceback, which editors turn into links."""
    lines = []
    for site in sites:
        lines.append(f'  File "{site.file}", line {site.line}, in {site.function}' if site.line else f"  {site}")
        if source := linecache.getline(site.file, site.line).strip():
            lines.append(f"    {redacted(source)}")
    return lines


@lru_cache(4096)
def _line(code: CodeType, offset: int) -> int:
    return next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
