"""What the two kinds of input file have in common."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from saga_runtime.errors import UserError

# The API's limit on any request. Importing it would load FastAPI into every bulk command.
MAX_BODY_BYTES = 900_000
# It comes along when a file is copied from a README or a chat.
CODE_FENCE = re.compile(r"```\w*\s*")


def open_bytes(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """JSON is UTF-8 (RFC 8259), and a guess at another encoding could garble an address."""
    with io.TextIOWrapper(open_bytes(path), "utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
