"""Messages of PostgreSQL's protocol 3.0: a letter, a length that counts itself, and a body."""

from typing import Final

HEADER: Final = 5
PROTOCOL: Final = 3 << 16
CANCEL_REQUEST: Final = 80877102
SSL_REQUEST: Final = 80877103
GSS_REQUEST: Final = 80877104

PROTOCOL_VIOLATION: Final = "08P01"


class ProtocolError(Exception):
    """The other end broke the protocol or a limit, which ends its connection. The text is fit to send and to log."""


def encode(text: str) -> bytes:
    """The inverse of `decode`. Names come in any encoding, and must reach the server as they came."""
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def int32(number: int) -> bytes:
    return number.to_bytes(4, "big", signed=True)


def message(letter: bytes, body: bytes = b"") -> bytes:
    """The first message of a connection has no letter."""
    return letter + int32(len(body) + 4) + body


def strings(*texts: str) -> bytes:
    return b"".join([encode(text) + b"\0" for text in texts])


def startup(parameters: dict[str, str]) -> bytes:
    pairs = b"".join([strings(name, value) for name, value in parameters.items()])
    return message(b"", int32(PROTOCOL) + pairs + b"\0")


def query(sql: str) -> bytes:
    return message(b"Q", strings(sql))


def query_with(sql: str, value: str) -> bytes:
    """A query whose `$1` is `value`."""
    bind = b"\0\0" + b"\0\0" + b"\0\1" + int32(len(encode(value))) + encode(value) + b"\0\0"
    parse = strings("", sql) + b"\0\0"
    return message(b"P", parse) + message(b"B", bind) + message(b"E", b"\0" + int32(0)) + message(b"S")


def error(text: str, severity: str = "FATAL", code: str = PROTOCOL_VIOLATION) -> bytes:
    return message(b"E", strings("S" + severity, "V" + severity, "C" + code, "M" + text, ""))


def notice(text: str) -> bytes:
    return message(b"N", strings("SNOTICE", "VNOTICE", "C00000", "M" + text, ""))


def parameter_statuses(parameters: dict[str, str]) -> bytes:
    return b"".join([message(b"S", encode(f"{name}\0{value}\0")) for name, value in parameters.items()])


def fields(body: bytes) -> dict[str, str]:
    """The parts of an error or a notice, by their letters."""
    return {field[0]: field[1:] for field in decode(body).split("\0") if field}


def columns(body: bytes) -> list[str | None]:
    """The values of a DataRow."""
    values: list[str | None] = []
    at = 2
    while at < len(body):
        size = int.from_bytes(body[at : at + 4], "big", signed=True)
        values.append(None if size < 0 else decode(body[at + 4 : at + 4 + size]))
        at += 4 + max(size, 0)
    return values


READY: Final = message(b"Z", b"I")
TERMINATE: Final = message(b"X")
