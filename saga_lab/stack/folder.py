"""The folder of `saga up`. Unrelated apps may take turns in it, and never share any data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from saga_lab.stack.files import make_private_folder, open_private, try_lock, write_private
from saga_runtime.app import App
from saga_runtime.errors import UserError

_OWN_ENTRIES = {"env", "lock", "postgres", "kafka", "connect", "logs", "apps"}


class _Namespaces(BaseModel):
    """A namespace is a set of databases, a topic and a settings file. The first is named ""."""

    current: str = ""
    by_plan: dict[str, str] = {}


@contextmanager
def claim(directory: Path) -> Iterator[None]:
    """Keeps any other `saga up` out of the folder."""
    try:
        make_private_folder(directory)
        # A folder that holds other things, such as /tmp, is not ours to close to other users.
        if {entry.name for entry in directory.iterdir()} <= _OWN_ENTRIES:
            directory.chmod(0o700)
        if (directory / "env").is_dir():
            raise UserError(f"{directory / 'env'} is a folder: choose another --dir")
        lock = open_private(directory / "lock", "a")
    except OSError as error:
        raise UserError(f"cannot keep data in {directory}: {error.strerror}") from None
    with lock:
        if not try_lock(lock):
            raise UserError(
                f"`saga up` is already running in {directory}: stop it, or choose another --dir"
            )
        yield


def switch_to(app: App, directory: Path) -> str:
    """Returns the app's namespace, and puts that namespace's settings in the file `env`.

    Data goes with a plan's name, so a new version or an extension of a plan finds its sagas.
    """
    shelf, env_file = make_private_folder(directory / "apps"), directory / "env"
    record = shelf / "namespaces.json"
    known = _Namespaces.model_validate_json(record.read_text() if record.exists() else "{}")
    name = _namespace_of(app, known, has_data=(directory / "postgres").exists())
    # In this order, a crash between any two steps loses nothing and mixes nothing up.
    if name != known.current and env_file.exists():
        env_file.replace(shelf / f"env-{known.current}")
    by_plan = known.by_plan | {plan.name: name for plan in app.plans}
    write_private(record, _Namespaces(current=name, by_plan=by_plan).model_dump_json())
    if (shelved := shelf / f"env-{name}").exists() and not env_file.exists():
        shelved.replace(env_file)
    return name


def _namespace_of(app: App, known: _Namespaces, has_data: bool) -> str:
    found = {known.by_plan[p.name]: p.name for p in app.plans if p.name in known.by_plan}
    if len(found) > 1:
        raise UserError(
            f"the plans {' and '.join(found.values())} ran here as separate apps, whose data"
            " cannot be merged: choose another --dir"
        )
    if found:
        return next(iter(found))
    # Data with no record is from a release that had no plans, and so is the implied plan's.
    is_implied = any(version.is_implied for plan in app.plans for version in plan.versions)
    is_first = "" not in known.by_plan.values() and (is_implied or not has_data)
    return "" if is_first else app.plans[0].name
