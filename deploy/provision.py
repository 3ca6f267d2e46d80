"""What compose prepares: `secrets` before Postgres starts, and `databases` once it is up.
`cdc` prepares the databases and Kafka Connect for Debezium, and `polling` undoes that.

Each folder under /secrets is a volume of its own, mounted only where its secret is needed.
"""

import asyncio
import secrets
import sys
from pathlib import Path

from checkout import SERVICES
from saga_lab.stack import Connect, provision
from saga_lab.stack.connect import tear_down
from saga_lab.stack.files import remember, write_private
from saga_runtime.settings import read_environment

SECRETS = Path("/secrets")
PASSWORD = SECRETS / "postgres/password"


def make_secrets() -> None:
    remember(PASSWORD, secrets.token_hex(24))
    tokens = [f"SAGA_{kind}_TOKEN={secrets.token_hex(24)}\n" for kind in ("API", "ADMIN")]
    remember(SECRETS / "tokens/env", "".join(tokens))


def make_databases() -> None:
    dsns = asyncio.run(provision(_admin_dsn(), SERVICES))
    for service in SERVICES:
        write_private(SECRETS / service / "dsn", dsns[f"SAGA_{service.upper()}_DSN"])


def use_cdc() -> None:
    asyncio.run(Connect(SECRETS / "connect", _admin_dsn(), read_environment(), SERVICES).set_up())


def use_polling() -> None:
    asyncio.run(tear_down(_admin_dsn(), read_environment(), SERVICES))


def _admin_dsn() -> str:
    return f"postgresql://postgres:{PASSWORD.read_text()}@postgres/postgres?sslmode=disable"


if __name__ == "__main__":
    {"secrets": make_secrets, "databases": make_databases, "cdc": use_cdc, "polling": use_polling}[
        sys.argv[1]
    ]()
