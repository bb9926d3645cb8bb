"""PgBouncer's TLS settings as `ssl` contexts."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from pgweir.proxy.config import Settings

REQUIRED: Final = ("require", "verify-ca", "verify-full")
ALPN: Final = "postgresql"

_V12, _V13 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
# Older versions may be listed, but are never spoken.
_PROTOCOLS: Final[dict[str, set[ssl.TLSVersion]]] = {
    **{name: {_V12, _V13} for name in ("all", "default", "legacy", "secure")},
    **{name: set() for name in ("tlsv1.0", "tlsv1.1")},
    "tlsv1.2": {_V12},
    "tlsv1.3": {_V13},
}
_CIPHER_PRESETS: Final = ("", "default", "secure", "fast", "normal", "compat", "legacy", "insecure", "all")


class BadSetting(Exception):
    def __init__(self, key: str, why: str) -> None:
        self.key, self.why = key, why


def for_clients(settings: Settings) -> ssl.SSLContext | None:
    mode = settings.client_tls_sslmode
    if settings.auth_type == "cert" and mode != "verify-full":
        raise BadSetting("auth_type", "= cert requires client_tls_sslmode = verify-full")
    if mode == "disable":
        return None
    if not settings.client_tls_cert_file or not settings.client_tls_key_file:
        raise BadSetting("client_tls_sslmode", "needs client_tls_cert_file and client_tls_key_file")
    context = _context(ssl.PROTOCOL_TLS_SERVER, "client", settings)
    context.num_tickets = 0  # No driver resumes a session.
    if mode.startswith("verify"):
        if not settings.client_tls_ca_file:
            raise BadSetting("client_tls_sslmode", f"= {mode} needs client_tls_ca_file")
        context.verify_mode = ssl.CERT_REQUIRED
    if settings.client_tls_ecdhcurve not in ("auto", "none"):
        with _blaming("client_tls_ecdhcurve"):
            context.set_ecdh_curve(settings.client_tls_ecdhcurve)
    return context


def for_servers(settings: Settings) -> ssl.SSLContext | None:
    mode = settings.server_tls_sslmode
    if mode in ("disable", "allow"):  # PgBouncer never comes back to try TLS either.
        return None
    context = _context(ssl.PROTOCOL_TLS_CLIENT, "server", settings)
    context.check_hostname = mode == "verify-full"
    if not mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    elif not settings.server_tls_ca_file:
        context.load_default_certs()
    return context


def _context(protocol: int, side: str, settings: Settings) -> ssl.SSLContext:
    ca, certificate, key, ciphers, protocols = (
        getattr(settings, f"{side}_tls_{name}") for name in ("ca_file", "cert_file", "key_file", "ciphers", "protocols")
    )
    context = ssl.SSLContext(protocol)
    context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
    context.set_alpn_protocols([ALPN])
    names = protocols.lower().replace(":", " ").replace(",", " ").split()
    if not set(names) <= _PROTOCOLS.keys() or not (versions := {v for name in names for v in _PROTOCOLS[name]}):
        raise BadSetting(f"{side}_tls_protocols", "must be secure, all, or a list with tlsv1.2 or tlsv1.3")
    context.minimum_version, context.maximum_version = min(versions), max(versions)
    if ciphers.lower() not in _CIPHER_PRESETS:
        with _blaming(f"{side}_tls_ciphers"):
            context.set_ciphers(ciphers)
    if ca:
        with _blaming(f"{side}_tls_ca_file"):
            context.load_verify_locations(ca)
    if certificate:
        with _blaming(f"{side}_tls_cert_file", f"or {side}_tls_key_file "):
            context.load_cert_chain(certificate, key or None, password="")  # Never ask at a terminal.
    return context


@contextmanager
def _blaming(key: str, other: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise BadSetting(key, f"{other}cannot be used: {getattr(error, 'strerror', None) or error}") from None
