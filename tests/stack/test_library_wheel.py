"""The library installs without the checkout, so that it never collides with a user's `events`."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from tests.support.system import saga

ROOT = Path(__file__).parents[2]
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("SAGA_", "PYTHON"))}
FULL, LIBRARY = (
    tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "library")
)


def run(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def with_own_events(folder):
    (folder / "events").mkdir(parents=True)
    (folder / "events/__init__.py").write_text("class Concert: ...\n")
    return folder


def test_it_is_the_full_package_less_the_checkout():
    full, library = FULL["project"], LIBRARY["project"]
    for key in ("version", "requires-python", "scripts"):
        assert library[key] == full[key]
    assert set(library["dependencies"]) < set(full["dependencies"])
    for extra in ("msk", "otel"):
        assert library["optional-dependencies"][extra] == full["optional-dependencies"][extra]
    packages = FULL["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    included = LIBRARY["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert {*included.values()} == {p for p in packages if p.startswith(("saga_", "outbox_"))}


@pytest.mark.parametrize("dependencies", ["ours", pytest.param("its own", marks=pytest.mark.slow)])
def test_it_works_beside_a_users_own_events(tmp_path, dependencies):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, "./library", cwd=ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/saga"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    install += ["--no-deps"] if dependencies == "ours" else ["-c", ROOT / "constraints.txt"]
    run(*install, *tmp_path.glob("saga_runtime-*.whl"), cwd=tmp_path)
    if dependencies == "ours":  # but not our editable install, which only its own .pth file adds
        [packages] = tmp_path.glob("env/lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    folder = with_own_events(tmp_path / "shop")

    assert "No module named 'checkout'" in run(python, "-c", "import checkout", cwd=folder, code=1)
    assert "verify" in run(command, "--help", cwd=folder)
    assert "--app" in run(command, "flow", cwd=folder, code=2)
    run(command, "new", "gala", cwd=folder)
    with (folder / "gala/__init__.py").open("a") as source:
        source.write("from events import Concert\n")
    assert "hold_seat" in run(command, "--app", "gala", "flow", cwd=folder)
    assert "The guarantees hold" in run(
        command, "--app", "gala", "verify", "--effort=0", cwd=folder
    )


async def test_the_checkout_says_so_if_events_is_not_its_own(tmp_path):
    done = await saga("flow", env={}, cwd=with_own_events(tmp_path))
    assert (done.code, "Traceback" in done.err) == (2, False), done.err
    assert f"finds {tmp_path}/events/__init__.py, which is not the checkout's" in done.err
    assert "verify" in (await saga("--help", env={}, cwd=tmp_path)).out
