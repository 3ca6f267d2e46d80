"""Reads JSON Lines as a stream. The lines are the server's to judge."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

from pydantic import BaseModel, ValidationError

from checkout.bulk.files import CODE_FENCE, MAX_BODY_BYTES
from saga_runtime.errors import UserError


class _Identity(BaseModel):
    order_id: str


class OrderLine(NamedTuple):
    number: int
    body: bytes | None  # None when it is too long to send

    def order_id(self) -> str | None:
        with suppress(ValidationError):
            return _Identity.model_validate_json(self.body or b"").order_id
        return None


def read_orders(file: TextIO) -> Iterator[OrderLine]:
    """Each line that is not blank or a code fence."""
    number, is_first = 0, True
    while text := file.readline(MAX_BODY_BYTES + 1):
        number += 1
        # Sent line by line, an array would place only its last order: the one with no comma.
        if is_first and "".join(text.split())[:2] in ("[", "[{"):
            raise UserError(
                f"line {number} opens a JSON array, but each order needs a line of its own: "
                "convert the file with `jq -c '.[]'`"
            )
        body = text.removesuffix("\n").encode()
        if len(body) > MAX_BODY_BYTES:
            while text and not text.endswith("\n"):
                text = file.readline(MAX_BODY_BYTES)
            yield OrderLine(number, None)
        elif text.strip() and not CODE_FENCE.fullmatch(text):
            yield OrderLine(number, body)
        else:
            continue
        is_first = False


def count_orders(file: TextIO) -> int | None:
    """Reads ahead, so that an unusable file is found out before anything is placed."""
    if not file.seekable():
        return None
    start = file.tell()
    count = sum(1 for _ in read_orders(file))
    file.seek(start)
    return count
