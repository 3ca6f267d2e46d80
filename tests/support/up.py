"""`saga up` as a child process."""

import os
import sys

from saga_lab.stack import Process, free_port


class Up(Process):
    def __init__(self, folder, *arguments, ready_at="\nready\n", cwd=None, **settings):
        command = [sys.executable, "-m", "saga_cli", "up", "--dir", folder / "stack", *arguments]
        env = {name: value for name, value in os.environ.items() if not name.startswith("SAGA_")}
        super().__init__(
            "up", folder / f"up-{free_port()}.log", command, {"env": env | settings, "cwd": cwd}
        )
        self.env_file = folder / "stack/env"
        self.ready_at = ready_at

    async def _is_ready(self):
        return self.ready_at in self.output()
