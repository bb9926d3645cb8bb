"""Caps on clients. Unlike a pool, they refuse at once."""

from typing import final

from mypy_extensions import i64


@final
class Cap:
    def __init__(self, name: str, most: i64) -> None:
        self.name = name
        self.most = most
        self.used: i64 = 0


def admit(caps: list[Cap]) -> Cap | None:
    """Take a place under every cap; or under none, and return the first that is full."""
    for cap in caps:
        if cap.used >= cap.most:
            return cap
    for cap in caps:
        cap.used += 1
    return None


def leave(caps: list[Cap]) -> None:
    for cap in caps:
        cap.used -= 1
