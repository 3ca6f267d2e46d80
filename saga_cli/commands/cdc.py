"""`saga cdc`: what your own Kafka Connect and Postgres need. It prints, and changes nothing."""

import json
from typing import Annotated

import typer

from outbox_relay.cdc.connector import PASSWORD_VARIABLE, Connector
from saga_runtime.settings import read_environment, require_service

Service = Annotated[str, typer.Argument(help="Whose outbox Debezium publishes.")]

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Publish outboxes through Debezium.")
app.add_typer(group, name="cdc")


@group.command()
def config(service: Service) -> None:
    """Print the connector, as the JSON to post to Kafka Connect's /connectors."""
    print(json.dumps(_connector(service).as_json(), indent=2))


@group.command()
def setup(service: Service) -> None:
    """Print the SQL for the connector's role, with the least privileges, and its publication."""
    connector = _connector(service)
    print(f"-- Run this as an administrator in the {service} database, with wal_level=logical.")
    print(f"-- Then give {connector.role} the password in Connect's {PASSWORD_VARIABLE}.")
    print(*connector.setup_sql(), sep=";\n", end=";\n")


@group.command()
def teardown(service: Service) -> None:
    """Print the SQL that undoes `setup` and drops the slot, to go back to polling."""
    connector = _connector(service)
    print(f"-- Delete the connector, then run this as an administrator in the {service} database.")
    print(*connector.teardown_sql(), sep=";\n", end=";\n")


def _connector(service: str) -> Connector:
    require_service(env := read_environment(), service)
    return Connector(env, service)
