"""Bearer tokens: one for the storefront, and a stronger one for operators."""

from collections.abc import Iterable
from hmac import compare_digest
from typing import Any

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import SecretStr, ValidationInfo, field_validator

from saga_runtime.settings import Settings
from saga_runtime.web.queries import refuse_unknown_parameters


class Tokens(Settings):
    """An alternate is accepted beside its token, so that one can replace the other with no gap."""

    api_token: SecretStr
    api_token_alternate: SecretStr | None = None
    admin_token: SecretStr
    admin_token_alternate: SecretStr | None = None

    @field_validator("api_token", "api_token_alternate", "admin_token", "admin_token_alternate")
    @classmethod
    def _fits_a_header(cls, token: SecretStr) -> SecretStr:
        if not all("!" <= character <= "~" for character in token.get_secret_value()):
            raise ValueError("must be printable ASCII with no spaces")
        return token

    @field_validator("admin_token", "admin_token_alternate")
    @classmethod
    def _is_not_an_api_token(cls, token: SecretStr, info: ValidationInfo) -> SecretStr:
        for name in ("api_token", "api_token_alternate"):
            if token == info.data.get(name):
                raise ValueError(f"must differ from SAGA_{name.upper()}")
        return token

    @property
    def api_tokens(self) -> list[bytes]:
        return _revealed(self.api_token, self.api_token_alternate)

    @property
    def admin_tokens(self) -> list[bytes]:
        return _revealed(self.admin_token, self.admin_token_alternate)

    def any(self) -> Any:
        """A route's dependency that admits either token."""
        return Depends(Guard(self, admin_only=False))

    def admin(self) -> Any:
        return Depends(Guard(self, admin_only=True))


class Guard(HTTPBearer):
    def __init__(self, tokens: Tokens, admin_only: bool) -> None:
        super().__init__(scheme_name="token")
        self._api = tokens.api_tokens
        self._admin = tokens.admin_tokens
        self._admin_only = admin_only

    async def __call__(self, request: HTTPConnection) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode() if scheme.lower() == "bearer" else b""
        if not is_among(given, self._admin):
            if not is_among(given, self._api):
                raise HTTPException(
                    401, "a valid bearer token is needed", {"WWW-Authenticate": "Bearer"}
                )
            if self._admin_only:
                raise HTTPException(403, "this needs the admin token")
        if request.scope["query_string"]:
            refuse_unknown_parameters(request)


def is_among(given: bytes, secrets: Iterable[bytes]) -> bool:
    """Takes no longer for a guess that is nearly right."""
    return any(compare_digest(given, secret) for secret in secrets)


def _revealed(*tokens: SecretStr | None) -> list[bytes]:
    return [token.get_secret_value().encode() for token in tokens if token]
