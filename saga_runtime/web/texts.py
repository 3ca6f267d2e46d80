"""Short texts in requests."""

from typing import Annotated

from pydantic import AfterValidator, Field

from saga_runtime.values import PRINTABLE


def not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("must not be blank")
    return text


OptionalText = Annotated[str, Field(pattern=PRINTABLE, max_length=255)]
RequiredText = Annotated[OptionalText, Field(min_length=1), AfterValidator(not_blank)]
