"""Writes a working saga, for a user to turn into their own."""

import keyword
import re
from importlib.util import find_spec
from pathlib import Path

from saga_runtime.errors import UserError
from saga_runtime.settings import SERVICE_NAME

_TEMPLATES = Path(__file__).parent / "template"
_FILES = {
    "plan.py.in": "{name}/__init__.py",
    "migration.sql.in": "{name}/migrations/seats/0001_shows.sql",
    "test.py.in": "test_{name}.py",
}
_OTHER_SERVICES = ("seats", "billing", "tickets", "console")


def write_saga(name: str) -> list[Path]:
    """Into the current folder. It writes nothing if the name cannot be used."""
    _check(name)
    files = {Path(to.format(name=name)): _TEMPLATES / source for source, to in _FILES.items()}
    try:
        for file, template in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("x", encoding="utf-8") as written:
                written.write(template.read_text(encoding="utf-8").replace("{name}", name))
    except OSError as error:
        raise UserError(f"the saga cannot be written here: {error}") from None
    return list(files)


def _check(name: str) -> None:
    if not re.fullmatch(SERVICE_NAME, name) or keyword.iskeyword(name):
        raise UserError(
            f"{name!r} cannot name a saga: use up to 40 of a-z, 0-9 and _, starting with a letter,"
            " and no Python keyword"
        )
    for path in map(Path, (name, f"{name}.py", f"test_{name}.py")):
        if path.exists() or path.is_symlink():
            raise UserError(f"{path} already exists here: choose another name")
    if name in _OTHER_SERVICES:
        raise UserError(f"{name} would also be the name of one of its services: choose another")
    if find_spec(name):
        raise UserError(f"Python already has a module named {name}: choose another name")
