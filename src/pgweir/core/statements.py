"""Which prepared statements one connection has."""

from typing import final

from mypy_extensions import i64


@final
class StatementCache:
    """Statement numbers, least recently used first."""

    def __init__(self) -> None:
        self._numbers: dict[int, bool] = {}

    @property
    def size(self) -> i64:
        return len(self._numbers)

    def has(self, number: int) -> bool:
        return number in self._numbers

    def use(self, number: int) -> bool:
        """Make a statement the most recent, and say whether it was there already."""
        known = self._numbers.pop(number, False)
        self._numbers[number] = True
        return known

    def evict(self, most: i64) -> int | None:
        """Drop and return the least recently used statement, if there are more than `most`."""
        if len(self._numbers) <= most:
            return None
        number = next(iter(self._numbers))
        del self._numbers[number]
        return number

    def forget(self, number: int) -> None:
        self._numbers.pop(number, False)

    def clear(self) -> None:
        self._numbers.clear()
