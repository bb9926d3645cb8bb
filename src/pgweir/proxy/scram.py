"""The messages of SCRAM-SHA-256 (RFC 5802), from both ends, over `hashlib` and `hmac`.

scramp's own exchange will not do here: it refuses the empty user name that libpq sends, and cannot log in with a
client's key in place of the password, which is what pass-through is.
"""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Self

from scramp.utils import ScramException, saslprep, xor  # type: ignore[import-untyped]

from pgweir.proxy.engine.wire import ProtocolError, encode

MECHANISM: Final = "SCRAM-SHA-256"
BASE64: Final = r"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"

_MAX_ITERATIONS: Final = 1_000_000
_NONCE: Final = rb"([\x21-\x2b\x2d-\x7e]+)"
_KEY: Final = rb"([A-Za-z0-9+/]{43}=)"


@dataclass(repr=False)
class Keys:
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes
    client_key: bytes = b""

    @classmethod
    def derive(cls, password: str, salt: bytes, iterations: int) -> Self:
        with suppress(ScramException):  # PostgreSQL takes such a password as it is.
            password = saslprep(password)
        salted = hashlib.pbkdf2_hmac("sha256", encode(password), salt, iterations)
        client_key = _sign(salted, b"Client Key")
        return cls(salt, iterations, hashlib.sha256(client_key).digest(), _sign(salted, b"Server Key"), client_key)


class Verifier:
    """The server's end. There is no channel binding, as in PgBouncer."""

    def __init__(self, keys: Keys, first: bytes) -> None:
        self._keys = keys
        self._header, self._bare, nonce = _parse(rb"([ny],,)(n=[^,]*,r=" + _NONCE + rb"(?:,.*)?)", first)
        self._nonce = nonce + _nonce()
        self.challenge = b"r=%s,s=%s,i=%d" % (self._nonce, b64encode(keys.salt), keys.iterations)

    def verify(self, final: bytes) -> bytes | None:
        """The last message, if the proof is right. The keys have then learned the client's."""
        unproved, binding, nonce, proof = _parse(rb"(c=([^,]*),r=" + _NONCE + rb"(?:,.*)?),p=" + _KEY, final)
        transcript = b",".join((self._bare, self.challenge, unproved))
        client_key = xor(b64decode(proof), _sign(self._keys.stored_key, transcript))
        right = hmac.compare_digest(hashlib.sha256(client_key).digest(), self._keys.stored_key)
        if not right or nonce != self._nonce or binding != b64encode(self._header):
            return None
        self._keys.client_key = client_key
        return b"v=" + b64encode(_sign(self._keys.server_key, transcript))


class Prover:
    """The client's end."""

    def __init__(self) -> None:
        self._nonce = _nonce()
        self._bare = b"n=,r=" + self._nonce
        self.first = b"n,," + self._bare
        self._unproved = self._transcript = self._signature = b""

    def read(self, challenge: bytes) -> tuple[bytes, int]:
        """The salt and the iteration count."""
        pattern = rb"r=%s,s=%s,i=([1-9][0-9]{0,8})(?:,.*)?" % (_NONCE, BASE64.encode())
        nonce, salt, iterations = _parse(pattern, challenge)
        if not nonce.startswith(self._nonce) or int(iterations) > _MAX_ITERATIONS:
            raise ProtocolError("unacceptable SCRAM challenge")
        self._unproved = b"c=biws,r=" + nonce
        self._transcript = b",".join((self._bare, challenge, self._unproved))
        return b64decode(salt), int(iterations)

    def prove(self, keys: Keys) -> bytes:
        self._signature = b"v=" + b64encode(_sign(keys.server_key, self._transcript))
        return self._unproved + b",p=" + b64encode(xor(keys.client_key, _sign(keys.stored_key, self._transcript)))

    def accepts(self, last: bytes) -> bool:
        """Whether the server has shown that it knows the verifier too."""
        return bool(self._signature) and hmac.compare_digest(last, self._signature)


def _sign(key: bytes, text: bytes) -> bytes:
    return hmac.digest(key, text, "sha256")


def _nonce() -> bytes:
    return b64encode(secrets.token_bytes(18))


def _parse(pattern: bytes, text: bytes) -> tuple[bytes, ...]:
    if match := re.fullmatch(pattern, text):
        return match.groups()
    raise ProtocolError("malformed SCRAM message")
