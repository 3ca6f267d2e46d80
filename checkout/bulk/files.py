"""What the two kinds of input file have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from saga_runtime.errors import UserError

# The API's limit on any request. Importing it would load FastAPI into every bulk command.
MAX_BODY_BYTES = 900_000


class Refusal(NamedTuple):
    line: int
    reason: str


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        file = path.open(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    with file:
        try:
            yield file
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
