"""Everything that the product needs travels in the package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("SAGA_", "PYTHON"))}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"  # what is committed


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_demo_from_anywhere(source, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install"]
    run(*pip, "--constraint", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    output = run(tmp_path / "env/bin/saga", "demo", cwd=elsewhere)
    assert " passed, 0 failed" in output
    assert "Audit clean" in output
