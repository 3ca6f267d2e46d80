"""Finds the code of a command that belongs to one app, such as the checkout's `place`."""

from types import ModuleType

from saga_runtime.app import load_app
from saga_runtime.errors import UserError
from saga_runtime.settings import read_environment


def own_command(command: str, tool: str) -> ModuleType:
    app = load_app(read_environment())
    for plan in app.plans:
        if found := app.tool(plan, tool):
            return found
    raise UserError(f"`saga {command}` is the checkout's command, and the app is {app.module}")
