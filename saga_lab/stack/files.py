"""Files and folders that only their owner can read, and that a crash never leaves half made."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def make_private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path.absolute()


def open_private(path: Path, mode: str) -> IO[Any]:
    return open(path, mode, encoding="utf-8", opener=lambda at, flags: os.open(at, flags, 0o600))


def write_private(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open_private(draft, "x") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def remember(path: Path, first_value: str) -> str:
    """The value kept at `path`, which is `first_value` if none was."""
    if not path.exists():
        write_private(path, first_value)
    return path.read_text()


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` only if the block completes."""
    draft = folder.with_name(f"{folder.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    yield make_private_folder(draft)
    draft.rename(folder)


def try_lock(file: IO[Any]) -> bool:
    """The lock lasts until the file is closed or its process dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
