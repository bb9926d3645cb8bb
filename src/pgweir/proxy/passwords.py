"""A user's password, in whichever form it is stored: as it is, as an md5 hash, or as a SCRAM verifier."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from typing import Final, Literal, Self

from pgweir.proxy.engine.wire import encode
from pgweir.proxy.scram import BASE64, Keys

type Form = Literal["plain", "md5", "scram"]

_VERIFIER: Final = re.compile(rf"SCRAM-SHA-256\$([1-9][0-9]{{0,8}}):{BASE64}\${BASE64}:{BASE64}")
_SALT_KEY: Final = secrets.token_bytes(32)


class Secret:
    def __init__(self, user: str, text: str) -> None:
        self.user = user
        self.text = text
        self.form: Form = "md5" if re.fullmatch(r"md5[0-9a-f]{32}", text) else "plain"
        self._keys: Keys | None = None
        self._server_keys: Keys | None = None
        if match := _VERIFIER.fullmatch(text):
            self.form = "scram"
            self._keys = Keys(b64decode(match[2]), int(match[1]), b64decode(match[3]), b64decode(match[4]))

    @classmethod
    def renewed(cls, earlier: Self | None, user: str, text: str) -> Self:
        return earlier if earlier and earlier.text == text else cls(user, text)

    @classmethod
    def decoy(cls, user: str, form: Form, iterations: int) -> Self:
        """What an unknown user is checked against, so that the exchange looks and lasts like a wrong password's."""
        if form != "scram":
            return cls(user, "md5" + secrets.token_hex(16))
        salt, key = b64encode(_salt_of(user)).decode(), b64encode(secrets.token_bytes(32)).decode()
        return cls(user, f"SCRAM-SHA-256${iterations}:{salt}${key}:{key}")

    def matches(self, password: str) -> bool:
        if self.form == "scram" and self._keys:
            keys = Keys.derive(password, self._keys.salt, self._keys.iterations)
            if right := hmac.compare_digest(keys.stored_key, self._keys.stored_key):
                self._keys = keys
            return right
        return hmac.compare_digest(_md5(encode(password + self.user)), self._hash())

    def md5_answer(self, salt: bytes) -> bytes:
        return b"md5" + _md5(self._hash() + salt)

    def client_keys(self, iterations: int) -> Keys:
        """What to check a client's SCRAM proof against."""
        if self._keys is None:
            self._keys = Keys.derive(self.text, _salt_of(self.user), iterations)
        return self._keys

    def server_keys(self, salt: bytes, iterations: int) -> Keys | None:
        """What proves this user to a server. A verifier does only once a client has proved itself against it."""
        if self.form != "plain":
            return self._keys if self._keys and self._keys.client_key else None
        if not self._server_keys or (self._server_keys.salt, self._server_keys.iterations) != (salt, iterations):
            self._server_keys = Keys.derive(self.text, salt, iterations)
        return self._server_keys

    def _hash(self) -> bytes:
        return self.text[3:].encode() if self.form == "md5" else _md5(encode(self.text + self.user))


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data).hexdigest().encode()


def _salt_of(user: str) -> bytes:
    """The same at each attempt, as a real one is."""
    return hmac.digest(_SALT_KEY, encode(user), "sha256")[:16]
