from pgweir.proxy.engine.wire import PROTOCOL_VIOLATION


class Refusal(Exception):
    """A login has failed, to the proxy or to a server. The client is told `text`.

    It is `passing` if the server did not say no: it was out of reach, or starting up.
    """

    def __init__(self, text: str, code: str = PROTOCOL_VIOLATION, *, passing: bool = False, full: bool = False) -> None:
        super().__init__(text)
        self.text, self.code, self.passing = text, code, passing
        self.full = full
        """The server has no slot left, for anyone."""
