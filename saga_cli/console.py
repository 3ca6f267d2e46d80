"""The terminal, for Rich."""

import sys

from rich.console import Console

_PIPE_COLUMNS = 160  # a pipe has no width, and Rich would fold lines at 80


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_COLUMNS
    return Console(width=width, markup=False, emoji=False, highlight=False)
