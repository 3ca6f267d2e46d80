"""An earlier release, taken from the repository's history, and run as child processes."""

import asyncio
import subprocess
import sys

from saga_lab.stack import ServiceProcess
from tests.support.images import ROOT


def unpack(commit, folder, *paths):
    folder.mkdir(exist_ok=True)
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=ROOT, capture_output=True)
    assert not archive.returncode, f"{commit} is not in this clone: git fetch --unshallow"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)


class Release:
    def __init__(self, commit, folder):
        unpack(commit, folder)
        self._program = (
            f"import sys; sys.path.insert(0, {str(folder)!r}); import saga_cli.main as cli;"
            f" assert cli.__file__.startswith({str(folder)!r}); cli.main()"
        )

    async def migrate(self, env):
        command = (sys.executable, "-c", self._program, "migrate")
        child = await asyncio.create_subprocess_exec(
            *command, env=env | {"SAGA_ENV_FILE": "/dev/null"}
        )
        assert await child.wait() == 0

    async def start(self, fleet, *arguments, serves=()):
        process = ServiceProcess(fleet, arguments, serves, fleet.env)
        process._command = [sys.executable, "-c", self._program, *arguments]
        fleet.processes.append(process)
        await process.start()
        return process
