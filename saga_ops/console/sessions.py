"""Signing in with the admin token, and keeping other sites from acting in a signed-in browser."""

import hmac
import secrets
import time
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request

from saga_runtime.web.auth import Tokens
from saga_runtime.web.bodies import read_bytes

COOKIE = "saga_console"
LIFETIME_S = 12 * 60 * 60


class NotSignedInError(Exception):
    pass


class Sessions:
    """A session is signed with the token, so any replica honours it and a new token ends it."""

    def __init__(self, tokens: Tokens) -> None:
        self._token = tokens.admin_token.get_secret_value()

    def sign_in(self, token: str) -> str | None:
        claim = f"{int(time.time()) + LIFETIME_S}.{secrets.token_hex(8)}"
        return (
            f"{claim}.{self._sign('session', claim)}" if _same(token.strip(), self._token) else None
        )

    def require(self, request: Request) -> None:
        claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
        is_ours = _same(signature, self._sign("session", claim))
        if not (
            self._has_token(request) or (is_ours and time.time() < int(claim.partition(".")[0]))
        ):
            raise NotSignedInError

    def form_key(self, request: Request) -> str:
        return self._sign("form", request.cookies.get(COOKIE, ""))

    async def form(self, request: Request) -> dict[str, str]:
        """SameSite is not enough: another port of this host counts as the same site."""
        self.require(request)
        fields = await read_form(request)
        if not (self._has_token(request) or _same(fields.get("key", ""), self.form_key(request))):
            raise HTTPException(403, "That form did not come from this console. Load it again.")
        return fields

    def _has_token(self, request: Request) -> bool:
        return _same(request.headers.get("authorization", ""), f"Bearer {self._token}")

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.digest(self._token.encode(), f"{purpose}:{text}".encode(), "sha256").hex()


async def read_form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "Another site cannot act on this console.")
    return dict(parse_qsl((await read_bytes(request)).decode(errors="replace")))


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())
