"""What a client asks for in its startup packet."""

import re
from collections.abc import Iterator, Set
from typing import Final, NamedTuple

from pgweir.proxy.engine.wire import ProtocolError, decode, encode
from pgweir.stack.errors import UNSUPPORTED_PARAMETER

MAX_PACKET: Final = 10_000
"""PostgreSQL's own limit."""
_MAX_NAME: Final = 127


class Startup(NamedTuple):
    user: str
    database: str
    values: dict[str, str]
    """Tracked parameters, by lower-case name."""
    extensions: list[str]
    """Protocol extensions, of which none is supported."""


def parse(body: bytes, tracked: Set[str], ignored: Set[str]) -> Startup:
    """`body` is what follows the protocol version."""
    words = decode(body).split("\0")
    if len(words) % 2 or words[-2:] != ["", ""]:
        raise ProtocolError("invalid startup packet layout: expected terminator as last byte")
    given = dict(zip(words[:-2:2], words[1:-2:2], strict=True))
    user, database = given.pop("user", ""), given.pop("database", "")
    if not user:
        raise ProtocolError("no username supplied")
    for what, name in (("username", user), ("database name", database)):
        if len(encode(name)) > _MAX_NAME:
            raise ProtocolError(f"{what} too long")
    if given.pop("replication", "0").lower() not in ("0", "off", "false", "no"):
        raise ProtocolError("replication connections are not supported")
    values = {}
    for name, value in _options(given.pop("options", ""), "options" in ignored):
        if name in tracked and name not in ignored:
            values[name] = value
        elif name not in ignored and "options" not in ignored:
            raise ProtocolError(f"unsupported startup parameter in options: {name}")
    extensions = [name for name in given if name.startswith("_pq_.")]
    for name, value in given.items():
        if name.lower() in ignored or name in extensions:
            continue
        if name.lower() not in tracked:
            raise ProtocolError(UNSUPPORTED_PARAMETER.format(name=name))
        values[name.lower()] = value
    return Startup(user, database or user, values, extensions)


def _options(text: str, lenient: bool) -> Iterator[tuple[str, str]]:
    """The settings in command-line options, where a backslash keeps a space within a word."""
    words = (re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL) for word in re.findall(r"(?:\\.|\S)+", text, re.DOTALL))
    for word in words:
        setting = next(words, "") if word == "-c" else word[2:] if word.startswith(("-c", "--")) else ""
        name, equals, value = setting.partition("=")
        if equals:
            yield name.lower().replace("-", "_"), value
        elif not lenient:
            raise ProtocolError(
                "unsupported options startup parameter: only '-c config=val' and '--config=val' are allowed"
            )
