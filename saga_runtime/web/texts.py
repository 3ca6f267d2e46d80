"""Short texts in requests."""

from typing import Annotated

from pydantic import AfterValidator, Field

from saga_runtime.values import PRINTABLE, ClientId


def not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("must not be blank")
    return text


def _addressable(saga_id: str) -> str:
    if saga_id in (".", ".."):
        raise ValueError("cannot be part of a URL")
    return saga_id


NewSagaId = Annotated[ClientId, AfterValidator(not_blank), AfterValidator(_addressable)]
OptionalText = Annotated[str, Field(pattern=PRINTABLE, max_length=255)]
RequiredText = Annotated[OptionalText, Field(min_length=1), AfterValidator(not_blank)]
