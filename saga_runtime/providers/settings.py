"""What the real providers share: how one is chosen, its settings, and how its errors are told."""

import re
from importlib.util import find_spec
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from saga_runtime.errors import UserError
from saga_runtime.settings import Environment, Settings, setting

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+")
_CODE = re.compile(r"[\w.\[\]-]{1,64}", re.ASCII)


class ProviderSettings(Settings):
    @classmethod
    def read(cls, env: Environment, service: str | None = None) -> Self:
        try:
            return super().read(env, service)
        except UserError as error:  # `saga up` writes none of these
            advice = str(error).replace(
                "or run `saga up` here", "as in docs/reference/providers.md"
            )
            raise UserError(advice) from None


class ApiSettings(ProviderSettings):
    api_key: SecretStr
    api_base: str
    timeout_s: float = Field(30, gt=0, le=30)  # of one request; a call may make several

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("holds a space or another character that no API key has")
        return key

    @field_validator("api_base")
    @classmethod
    def _is_private(cls, base: str) -> str:
        url = urlsplit(base)
        is_local = url.scheme == "http" and url.hostname in _LOOPBACK
        if not (is_local or (url.scheme == "https" and url.hostname)):
            raise ValueError("must start with https://, or http://127.0.0.1 for a stand-in")
        return base.rstrip("/")


def choice_name(service: str) -> str:
    return f"SAGA_{service}_PROVIDER".upper()


def own_choice(env: Environment, service: str) -> str | None:
    """The import path of the user's own adapter, if that is what `service` uses."""
    choice = setting(env, choice_name(service)) or ""
    return choice if _IMPORT_PATH.fullmatch(choice) else None


def is_chosen(env: Environment, service: str, provider: str) -> bool:
    """Whether `service` uses `provider` rather than the sandbox. Its extra has its name."""
    name, key_name = choice_name(service), f"SAGA_{provider}_API_KEY".upper()
    if path := own_choice(env, service):
        raise UserError(f"this works only with {name}={provider}, not with the adapter {path}")
    choice = (setting(env, name) or "sandbox").lower()
    if choice not in ("sandbox", provider):
        raise UserError(f"{name} must be sandbox or {provider}, or your own as module:factory")
    if choice == "sandbox" and setting(env, key_name):
        raise UserError(
            f"{key_name} is set, but {service} would use the sandbox:"
            f" set {name}={provider}, or unset the key"
        )
    if choice == provider and not find_spec(provider):
        raise UserError(f"{name}={provider} needs its SDK: pip install 'saga-checkout[{provider}]'")
    return choice == provider


def is_same_provider(one: str, other: str | None) -> bool:
    """A name with no mode, such as "stripe", matches both "stripe test" and "stripe live"."""
    return other is not None and (
        one == other or one == other.split()[0] or other == one.split()[0]
    )


def codes(*parts: object) -> str:
    """A provider's error by its codes alone, as its prose may quote a key or an address."""
    named = (part for part in parts if isinstance(part, str) and _CODE.fullmatch(part))
    return ", ".join(dict.fromkeys(named)) or "no code given"
