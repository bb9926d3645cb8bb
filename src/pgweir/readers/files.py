"""Reading a user's file as text, within a limit."""

from pathlib import Path
from typing import Final

from pgweir.stack import InputError

MAX_BYTES: Final = 32 << 20


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The file as UTF-8 with `\\n` line ends and no byte order mark."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    if len(text) > max_bytes:
        raise InputError(f"is larger than the limit of {max_bytes >> 20} MiB", str(path))
    if "\0" in text:
        raise InputError("is not UTF-8 text; if it is UTF-16, save it as UTF-8", str(path))
    return text
