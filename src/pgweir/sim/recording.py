"""What is written down during a run, simulated or real."""

from dataclasses import dataclass, field
from typing import Literal

from pgweir.sim.engine.books import Books
from pgweir.sim.engine.meter import Meter, Usage
from pgweir.sim.result import LayerSeries
from pgweir.stack import Pooler, Server, Service, Stack


class Gauge:
    """One service, pooler or server."""

    def __init__(self, part: Service | Pooler | Server, kind: Literal["service", "pooler", "server"], meter: Meter):
        self.part = part
        self.meter = meter
        self.stages: list[Usage] = []
        self.series = LayerSeries(name=part.name, kind=kind, open=[], busy=[], waiting=[], replicas=[])

    def end_row(self) -> None:
        self.series.open.append(self.meter.open)
        self.series.busy.append(self.meter.busy)
        self.series.waiting.append(self.meter.waiting)
        self.series.replicas.append(self.meter.replicas)


@dataclass
class Recording:
    stack: Stack
    seed: int
    books: Books
    gauges: list[Gauge] = field(default_factory=list)
    peaks: list[Usage] = field(default_factory=list)
    """Per stage, the connections of all servers together."""
    errors: dict[str, str] = field(default_factory=dict)
    events: dict[str, int] = field(default_factory=dict)

    def start_stage(self, all_servers: Meter) -> None:
        self.peaks.append(all_servers.start_stage())
        for gauge in self.gauges:
            gauge.stages.append(gauge.meter.start_stage())

    def end_stages(self, all_servers: Meter) -> None:
        """What opens, closes or is refused after the load has ended belongs to no stage."""
        for meter in (all_servers, *(gauge.meter for gauge in self.gauges)):
            meter.start_stage()

    def sample(self, ends_row: bool) -> None:
        """Every stage needs at least one sample, and every row of the series ends with one."""
        for gauge in self.gauges:
            gauge.meter.sample()
            if ends_row:
                gauge.end_row()
