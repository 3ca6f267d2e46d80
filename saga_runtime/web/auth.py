"""Bearer tokens: one for the storefront, and a stronger one for operators."""

from hmac import compare_digest
from typing import Any

from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import SecretStr, ValidationInfo, field_validator

from saga_runtime.settings import Settings


class Tokens(Settings):
    api_token: SecretStr
    admin_token: SecretStr

    @field_validator("api_token", "admin_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr, info: ValidationInfo) -> SecretStr:
        if not all("!" <= character <= "~" for character in token.get_secret_value()):
            raise ValueError("must be printable ASCII with no spaces")
        if token == info.data.get("api_token"):
            raise ValueError("must differ from SAGA_API_TOKEN")
        return token

    def any(self) -> Any:
        """A route's dependency that admits either token."""
        return Depends(Guard(self, admin_only=False))

    def admin(self) -> Any:
        return Depends(Guard(self, admin_only=True))


class Guard(HTTPBearer):
    def __init__(self, tokens: Tokens, admin_only: bool) -> None:
        super().__init__(scheme_name="token")
        self._api = tokens.api_token.get_secret_value().encode()
        self._admin = tokens.admin_token.get_secret_value().encode()
        self._admin_only = admin_only

    async def __call__(self, request: HTTPConnection) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode() if scheme.lower() == "bearer" else b""
        if compare_digest(given, self._admin):
            return
        if not compare_digest(given, self._api):
            raise HTTPException(
                401, "a valid bearer token is needed", {"WWW-Authenticate": "Bearer"}
            )
        if self._admin_only:
            raise HTTPException(403, "this needs the admin token")
