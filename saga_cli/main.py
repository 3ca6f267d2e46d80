"""The entry point. Only the command that runs is imported, which keeps start-up short."""

import logging
import sys
from importlib import import_module

import typer

from saga_runtime.errors import OutageError, UserError

# Each names a module in `saga_cli.commands` whose `app` holds the command of that name.
COMMANDS = (
    "demo",
    "scenario",
    "up",
    "migrate",
    "run",
    "relay",
    "stock",
    "place",
    "trace",
    "status",
    "console",
    "rewind",
    "audit",
    "parked",
    "erase",
    "chaos",
    "flow",
    "verify",
    "contracts",
)


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="A checkout as a choreographed saga on Kafka and Postgres.")(lambda: None)
    for name in [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS:
        app.add_typer(import_module(f"saga_cli.commands.{name}").app)
    # Commands report an outage themselves, once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        app(prog_name="saga")
    except (UserError, OutageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
