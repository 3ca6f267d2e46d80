"""Where webhooks go, and the keys that sign them."""

from base64 import b64decode
from typing import Annotated

from pydantic import BeforeValidator, Field, HttpUrl, Secret, SecretBytes

from saga_runtime.errors import UserError
from saga_runtime.settings import Environment, Settings, setting

_MIN_KEY_BYTES = 24  # the specification's
_SECRET_FORMAT = (
    f"`whsec_` and then {_MIN_KEY_BYTES} or more random bytes in base64, as"
    " `echo whsec_$(openssl rand -base64 32)` prints"
)


def _key_in(secret: str) -> bytes:
    """The specification's own library does without the prefix and the padding, so this does too."""
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _MIN_KEY_BYTES:
        raise ValueError(f"must be {_SECRET_FORMAT}")
    return key


Key = Annotated[SecretBytes, BeforeValidator(_key_in)]


class WebhookSettings(Settings):
    webhook_url: Secret[HttpUrl]  # it may hold a password or a token
    webhook_secret: Key
    webhook_secret_alternate: Key | None = None
    webhook_keep_days: float = Field(30, gt=0, le=36_500)

    @property
    def keys(self) -> list[bytes]:
        given = (self.webhook_secret, self.webhook_secret_alternate)
        return [key.get_secret_value() for key in given if key]


def webhook_settings(env: Environment) -> WebhookSettings | None:
    """None if webhooks are off."""
    if not setting(env, "SAGA_WEBHOOK_URL"):
        return None
    if not setting(env, "SAGA_WEBHOOK_SECRET"):
        raise UserError(f"SAGA_WEBHOOK_URL needs SAGA_WEBHOOK_SECRET: {_SECRET_FORMAT}")
    return WebhookSettings.read(env)
