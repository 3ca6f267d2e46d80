"""Progress and the account of a file. Users' text never passes through Rich's markup."""

import sys
from typing import TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def progress_bar() -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        disable=not sys.stderr.isatty(),
        # Rich would otherwise move what is meant for a pipe to the terminal.
        redirect_stdout=sys.stdout.isatty(),
        transient=True,
    )


def say(text: str, file: TextIO | None = None) -> None:
    """Prints, escaping whatever the locale cannot show."""
    encoding = (file or sys.stdout).encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
