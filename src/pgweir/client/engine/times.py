"""The clock, and a distribution of durations in constant memory."""

import math
import time
from typing import Any, Final, final

_BUCKETS_PER_E: Final = 32.0
"""Each bucket is about 3% wider than the one before."""
_BUCKETS: Final = 1024
"""The last one starts at more than two years."""
_monotonic: Final[Any] = time.monotonic


def clock_us() -> int:
    seconds: float = _monotonic()
    return int(seconds * 1e6)


@final
class Times:
    """Takes microseconds, and answers in seconds."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = 0.0
        self._squares = 0.0
        self._buckets = [0] * _BUCKETS

    def add(self, time_us: int) -> None:
        value = float(time_us)
        self.count += 1
        self._sum += value
        self._squares += value * value
        self._buckets[min(int(math.log(value + 1.0) * _BUCKETS_PER_E), _BUCKETS - 1)] += 1

    @property
    def total(self) -> float:
        return self._sum / 1e6

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def variability(self) -> float:
        """The variance over the square of the mean: 1 if exponential, 0 if constant."""
        return max(0.0, self._squares * self.count / (self._sum * self._sum) - 1) if self._sum else 0.0

    def quantile(self, share: float) -> float:
        seen = 0
        for bucket, count in enumerate(self._buckets):
            seen += count
            if count and seen >= share * self.count:
                return round(math.expm1((bucket + 0.5) / _BUCKETS_PER_E)) / 1e6
        return 0.0
