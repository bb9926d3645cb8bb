"""What all connections share, and the one place where the pools' effects are taken."""

from typing import TYPE_CHECKING, final

from mypy_extensions import i64

from pgweir.core.effects import Grant, Outbox
from pgweir.proxy.engine.client import Client
from pgweir.proxy.engine.parameters import Shared
from pgweir.proxy.engine.poller import Poller
from pgweir.proxy.engine.prepared import Catalog

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy


@final
class Relay(Poller):
    """Effects wait until the event that caused them is over, so no handler is ever entered twice."""

    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self.outbox = Outbox()
        self.max_packet_size: i64 = 0
        self.simple_queries = True
        self.catalog = Catalog()
        self.values = Shared()
        self.tracked: frozenset[str] = frozenset()
        self.proxy = proxy

    def settle(self) -> None:
        while (effect := self.outbox.take()) is not None:
            if isinstance(effect, Grant) and isinstance(client := effect.waiter.data, Client):
                try:
                    client.granted(effect.conn)
                except Exception as error:
                    client.failed(error)
            else:
                self.proxy.perform(effect)
