"""The kinds of error that are not bugs, and how any error is put into words."""

from traceback import format_tb

from pydantic import ValidationError

from saga_runtime.values import printable


class UserError(Exception):
    """Something that a person must put right. The message says what, with no traceback."""


class PlanError(UserError):
    """A plan or one of its handlers is wrong."""


class RefusedError(UserError):
    """An operator's action cannot be taken, and has changed nothing."""


class OutageError(Exception):
    """A dependency cannot answer now. The same request may succeed later."""


class ServerChangedError(OutageError):
    """The database may not be the one that a statement was meant for, so it was not run."""


class BusyError(OutageError):
    """The database is up, but cannot take this piece of work now. The message is safe to show."""


class BlockedError(BusyError):
    """A statement waited too long for a lock, or ran too long. It changed nothing."""


class HeldBackError(BlockedError):
    """A rule cannot be run by this replica's code. The item waits for one that can run it."""


class SetupError(UserError, OutageError):
    """A dependency refuses what the settings ask of it.

    This stops start-up. Later on it is an outage, such as a password being changed.
    """


def describe(error: BaseException) -> str:
    name, text = type(error).__name__, " ".join(_without_data(error).split())
    if isinstance(error, UserError | OutageError) or text.startswith(name):
        return printable(text)
    return printable(f"{name}: {text}" if text else name)


def describe_with_traceback(error: BaseException) -> str:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    sources = [*getattr(error, "exceptions", ()), *([cause] if cause else ())]
    own = "".join(format_tb(error.__traceback__)) + describe(error)
    return "\nfrom:\n".join([own, *map(describe_with_traceback, sources)])


def list_faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}"
        for fault in error.errors()[:5]
    )


def _without_data(error: BaseException) -> str:
    """Postgres quotes the row that it refused, and pydantic its input: both may be an address."""
    if isinstance(error, ValidationError):
        return list_faults(error)
    return str(error).partition("\nDETAIL:")[0]
