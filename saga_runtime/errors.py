"""The kinds of error that are not bugs, and how any error is put into words."""

from events.values import printable


class UserError(Exception):
    """Something that a person must put right. The message says what, with no traceback."""


class RefusedError(UserError):
    """An operator's action cannot be taken, and has changed nothing."""


class OutageError(Exception):
    """A dependency cannot answer now. The same request may succeed later."""


class SetupError(UserError, OutageError):
    """A dependency refuses what the settings ask of it.

    This stops start-up. Later on it is an outage, such as a password being changed.
    """


def describe(error: BaseException) -> str:
    name, text = type(error).__name__, " ".join(str(error).split())
    if isinstance(error, UserError | OutageError) or text.startswith(name):
        return printable(text)
    return printable(f"{name}: {text}" if text else name)
