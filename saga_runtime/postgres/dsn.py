"""Reads a DSN as libpq does.

asyncpg knows only some of libpq's options, and sends the others to Postgres as server settings,
which it refuses. Those are taken out here, and each is honoured, or refused by name.
"""

import re
import socket
import ssl
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
# The largest values that Linux takes.
_LARGEST = {"keepalives_idle": 32767, "keepalives_interval": 32767, "keepalives_count": 127}
_NUMBERS = ("connect_timeout", "keepalives", *_TCP_OPTIONS)
# Whatever their value, these change nothing that is stored, and protect nothing.
_WITHOUT_EFFECT = (
    "client_encoding",
    "fallback_application_name",
    "load_balance_hosts",
    "max_protocol_version",
    "sslcompression",
)
# The values that describe what asyncpg does anyway. Any other is a demand that it cannot meet.
_MET_ONLY_AS: dict[str, tuple[str, ...]] = {
    "channel_binding": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "gssencmode": ("prefer", "disable"),
    "hostaddr": (),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslsni": ("1",),
}


class DsnError(Exception):
    """Its message quotes no value, as one may be part of a password."""


class Dsn:
    def __init__(self, text: str) -> None:
        base, _, query = text.partition("?")
        try:
            authority = urlsplit(base).netloc
            options = dict(parse_qsl(query, strict_parsing=True))
        except ValueError:
            raise DsnError("it is not a valid DSN") from None
        _remove_what_is_met(options)
        _locate_system_cas(options)
        self._numbers = {name: _take_number(options, name) for name in _NUMBERS if name in options}
        self.connect_timeout_s = self._numbers.pop("connect_timeout", 0)
        self.application_name = options.pop("application_name", None)
        rest = f"?{urlencode(options, quote_via=quote)}" if options else ""
        user, at, hosts = authority.rpartition("@")
        self.urls = [  # one for each host
            base.replace(authority, user + at + host, 1) + rest for host in hosts.split(",")
        ]

    def tune(self, connected: socket.socket) -> None:
        """As in libpq, 0 keeps the system's default, and an option that it lacks is skipped."""
        if not self._numbers or connected.family == socket.AF_UNIX:
            return
        is_on = bool(self._numbers.get("keepalives", 1))
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, is_on)
        for name, constant in _TCP_OPTIONS.items():
            if (value := self._numbers.get(name)) and hasattr(socket, constant):
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, constant), value)


def _remove_what_is_met(options: dict[str, str]) -> None:
    for name in _WITHOUT_EFFECT:
        options.pop(name, None)
    for name, met in _MET_ONLY_AS.items():
        if (value := options.pop(name, None)) and value not in met:
            remedy = f"set it to {met[0]}, or remove it" if met else "remove it"
            raise DsnError(
                f"the driver cannot do what {name} demands: {remedy}"
                " (sslmode=verify-full encrypts, and checks the server)"
            )


def _locate_system_cas(options: dict[str, str]) -> None:
    if options.get("sslrootcert") != "system":
        return
    # Anyone can get a certificate from a public CA, so only the host's name proves anything.
    if options.setdefault("sslmode", "verify-full") != "verify-full":
        raise DsnError("sslrootcert=system needs sslmode=verify-full")
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise DsnError("this system has no CA bundle: give sslrootcert the path of one")
    options["sslrootcert"] = bundle


def _take_number(options: dict[str, str], name: str) -> int:
    text, largest = options.pop(name).strip(), _LARGEST.get(name, 2**31 - 1)
    if not re.fullmatch(r"-?[0-9]{1,10}", text) or int(text) > largest:
        raise DsnError(f"{name} must be a whole number, up to {largest}")
    return max(0, int(text))
