"""Other people's text, made fit for a log: a line of source or a driver's error may hold a password."""

import re
from typing import Final

_QUOTED: Final = r"""(?:"[^"]*"|'[^']*')"""
_LABEL: Final = r"""(?:password|passwd|pwd|secret|token)["'\]]*\s*[=:]\s*|password\s+(?=['"])"""
_BEFORE_HOST: Final = re.compile(r"""(?<![^\s"'])(\w[\w+]*://)?[^\s"']+@""")
_ASSIGNED: Final = re.compile(rf"""({_LABEL})(?:{_QUOTED}|[^\s"']+)""", re.IGNORECASE)
_LONGEST: Final = 500


def redacted(text: str) -> str:
    return _ASSIGNED.sub(r"\1***", _BEFORE_HOST.sub(r"\1***@", text[: 4 * _LONGEST]))[:_LONGEST]


def error_text(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, ValueError) or type(error).__name__ == "ProgrammingError" or "invalid" in text:
        text = re.sub(_QUOTED, '"***"', text)  # Drivers quote the piece of an address that they cannot parse.
    return redacted(f"{type(error).__name__}: {text}" if text else type(error).__name__)
