"""The entry point. Only the command that runs is imported, which keeps start-up short."""

import logging
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from saga_runtime.errors import OutageError, UserError

# Each names a module in `saga_cli.commands` whose `app` holds the command of that name.
COMMANDS = (
    "new",
    "demo",
    "scenario",
    "up",
    "migrate",
    "run",
    "relay",
    "cdc",
    "stock",
    "place",
    "trace",
    "status",
    "console",
    "recover",
    "audit",
    "parked",
    "erase",
    "chaos",
    "flow",
    "verify",
    "contracts",
)


def main() -> None:
    # Commands report an outage themselves, once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    option, rest = _split_off_app(sys.argv[1:])
    wanted = rest[0] if rest and rest[0] in COMMANDS else None
    try:
        _command_line(wanted)([*option, *rest], prog_name="saga")
    except (UserError, OutageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def _split_off_app(arguments: list[str]) -> tuple[list[str], list[str]]:
    """`--app MODULE` may come before or after the command, and Typer takes it only before."""
    option, rest, remaining = list[str](), list[str](), iter(arguments)
    for argument in remaining:
        if argument == "--":
            rest += [argument, *remaining]
        elif argument == "--app":
            if (module := next(remaining, None)) is None:
                return [argument], []  # for Typer to say that the value is missing
            option += [argument, module]
        else:
            (option if argument.startswith("--app=") else rest).append(argument)
    return option, rest


def _command_line(wanted: str | None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_choose_app)
    for name in [wanted] if wanted else COMMANDS:
        app.add_typer(import_module(f"saga_cli.commands.{name}").app)
    return app


def _choose_app(
    app: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE",
            help="The module with your plans. By default SAGA_APP, or the checkout.",
        ),
    ] = None,
) -> None:
    """Declare a saga once, then verify it, run it on Kafka and Postgres, and operate it."""
    if app:  # in the environment, so that child processes inherit it
        os.environ.pop("SAGA_APP_FILE", None)
        os.environ["SAGA_APP"] = app
