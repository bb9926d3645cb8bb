"""What services and poolers share: a number of copies that an autoscaler and a rollout can raise."""

import math
from collections.abc import Iterator
from typing import Any

from pgweir.stack.component import Component, Setting
from pgweir.stack.forms import Count, Surge
from pgweir.stack.values import Value, assumed


class Replicated(Component, frozen=True):
    replicas = Setting(Count(0, 100_000), assumed(1), "Copies that run when steady.")
    max_replicas = Setting(Count(0, 100_000), assumed(1), "The autoscaler's ceiling. Default: `replicas`.")
    max_surge = Setting(Surge(), assumed(0), 'Extra copies during a rollout: a number, or a share such as "25%".')

    def default_of(self, setting: Setting[Any]) -> Value[Any]:
        return self.replicas if setting.name == "max_replicas" else super().default_of(setting)

    def surge(self, replicas: int) -> int:
        """Extra copies while `replicas` are being replaced. Kubernetes rounds a share up."""
        surge = self.max_surge.value
        return math.ceil(replicas * int(surge[:-1]) / 100) if isinstance(surge, str) else surge

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.max_replicas.value < self.replicas.value:
            yield "max_replicas", f"{self.max_replicas.value} is below replicas ({self.replicas.value})"
