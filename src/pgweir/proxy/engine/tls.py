"""TLS as a codec, so that a socket is read and written in the same way with it and without."""

import ssl
from typing import Final, final

_RECORD: Final = 1 << 14


@final
class Tls:
    def __init__(self, context: ssl.SSLContext, hostname: str | None) -> None:
        """Without a `hostname` to connect to, this is the accepting side."""
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self.session = context.wrap_bio(self._incoming, self._outgoing, hostname is None, hostname)
        self.established = False

    def decrypt(self, data: bytes) -> bytes:
        """The text of the records that `data` completes. The other end may be owed an `answer` afterwards."""
        incoming = self._incoming
        incoming.write(data)
        texts: list[bytes] = []
        try:
            if not self.established:
                self.session.do_handshake()
                self.established = True
            while incoming.pending and (text := self.session.read(_RECORD)):
                texts.append(text)
        except ssl.SSLWantReadError:
            return b"".join(texts)
        except ssl.SSLZeroReturnError:
            pass
        if incoming.pending:
            raise ssl.SSLError("data after the end of the TLS session")
        return b"".join(texts)

    def answer(self) -> bytes:
        return self._outgoing.read() if self._outgoing.pending else b""

    def encrypt(self, text: bytes) -> bytes:
        self.session.write(text)
        return self._outgoing.read()
