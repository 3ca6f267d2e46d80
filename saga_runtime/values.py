"""The values that facts are made of."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

# Control characters are never meant, and Postgres cannot store NUL.
PRINTABLE = r"^[^\x00-\x1f\x7f-\x9f]*$"
# Exact as a JSON number in every language, and far inside a bigint.
MAX_INTEGER = 10**15

Text = Annotated[str, Field(pattern=PRINTABLE)]
# An id that a client chooses. A child saga's is longer, as it holds its parent's.
ClientId = Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=128)]
SagaId = Annotated[str, Field(pattern=PRINTABLE, min_length=1, max_length=200)]
Natural = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
_SAGA_ID = TypeAdapter[str](SagaId)


class Value(BaseModel):
    """Strict about the fields that it knows, and blind to those that a later release adds."""

    # Validation errors are logged and stored, and their input may be an address.
    model_config = ConfigDict(frozen=True, strict=True, hide_input_in_errors=True)


class Unwinding(Value):
    """Why a saga is being undone, and the undos so far, oldest first."""

    failed_step: Text | None = None
    reason: Text
    undone: tuple[Text, ...] = ()

    def then(self, *undos: str) -> Self:
        return self.model_copy(update={"undone": tuple(dict.fromkeys(self.undone + undos))})


def is_saga_id(text: str | bytes | None) -> bool:
    try:
        return bool(_SAGA_ID.validate_python(text))
    except ValidationError:
        return False


def printable(text: str, limit: int = 500) -> str:
    """Outside text, cut short and escaped so that any event, column or terminal can take it."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
