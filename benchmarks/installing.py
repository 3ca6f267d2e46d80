"""Installs the peers into the user's cache folder, apart from the product's environment."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from saga_lab.stack.files import building
from saga_runtime.errors import UserError

RESTATE_VERSION = "1.8.1"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saga-checkout"
# For what runs in the peers' environment, which finds this package and nothing else of ours.
PEER_ENV = {"PATH": os.defpath, "PYTHONPATH": str(Path(__file__).parents[1])}


def peer_python() -> Path:
    folder = CACHE / f"peers-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        with building(folder) as draft:
            _install(sys.executable, "-m", "venv", draft)
            pip = [str(draft / "bin/python"), "-m", "pip", "--disable-pip-version-check"]
            _install(*pip, "install", "--quiet", "--requirement", REQUIREMENTS)
    return folder.absolute() / "bin/python"


def restate_server() -> Path:
    folder = CACHE / f"restate-{RESTATE_VERSION}"
    if not folder.exists():
        if not shutil.which("npm"):
            raise UserError("Restate's server comes from npm: install Node.js, or leave it out")
        with building(folder) as draft:
            # Its install scripts only report the install to its makers.
            options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            package = f"@restatedev/restate-server@{RESTATE_VERSION}"
            _install("npm", "install", *options, "--prefix", draft, package)
    return next(folder.absolute().glob("node_modules/@restatedev/*/bin/restate-server"))


def _install(*command: str | Path) -> None:
    spelled = " ".join(map(str, command))
    print(f"Installing, once: {spelled}", file=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise UserError(f"this failed: {spelled}")
