"""Signing in with the admin token, and keeping other sites from acting in a signed-in browser."""

import hmac
import secrets
import time
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request

from saga_runtime.web.auth import Tokens, is_among
from saga_runtime.web.bodies import read_bytes

COOKIE = "saga_console"
LIFETIME_S = 12 * 60 * 60


class NotSignedInError(Exception):
    pass


class Sessions:
    """A session is signed with the token that opened it.

    So any replica that accepts that token honours the session, and retiring the token ends it.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens.admin_tokens

    def sign_in(self, token: str) -> str | None:
        if not is_among(given := token.strip().encode(), self._tokens):
            return None
        claim = f"{int(time.time()) + LIFETIME_S}.{secrets.token_hex(8)}"
        return f"{claim}.{_sign(given, 'session', claim)}"

    def require(self, request: Request) -> None:
        if not (self._has_token(request) or self._session_token(request)):
            raise NotSignedInError

    def form_key(self, request: Request) -> str:
        token = self._session_token(request) or self._tokens[0]
        return _sign(token, "form", request.cookies.get(COOKIE, ""))

    async def form(self, request: Request) -> dict[str, str]:
        """SameSite is not enough: another port of this host counts as the same site."""
        self.require(request)
        fields = await read_form(request)
        if not (self._has_token(request) or _same(fields.get("key", ""), self.form_key(request))):
            raise HTTPException(403, "That form did not come from this console. Load it again.")
        return fields

    def _has_token(self, request: Request) -> bool:
        given = request.headers.get("authorization", "").encode()
        return is_among(given, (b"Bearer " + token for token in self._tokens))

    def _session_token(self, request: Request) -> bytes | None:
        """The token that opened the request's session, if that is still valid."""
        claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
        for token in self._tokens:
            if _same(signature, _sign(token, "session", claim)):
                return token if time.time() < int(claim.partition(".")[0]) else None
        return None


async def read_form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "Another site cannot act on this console.")
    return dict(parse_qsl((await read_bytes(request)).decode(errors="replace")))


def _sign(token: bytes, purpose: str, text: str) -> str:
    return hmac.digest(token, f"{purpose}:{text}".encode(), "sha256").hex()


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())
