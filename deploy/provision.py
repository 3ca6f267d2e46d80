"""What compose prepares: `secrets` before Postgres starts, and `databases` once it is up.

Each folder under /secrets is a volume of its own, mounted only where its secret is needed.
"""

import asyncio
import secrets
import sys
from pathlib import Path

from checkout import SERVICES
from saga_lab.stack import provision
from saga_lab.stack.files import remember, write_private

SECRETS = Path("/secrets")
PASSWORD = SECRETS / "postgres/password"


def make_secrets() -> None:
    remember(PASSWORD, secrets.token_hex(24))
    tokens = [f"SAGA_{kind}_TOKEN={secrets.token_hex(24)}\n" for kind in ("API", "ADMIN")]
    remember(SECRETS / "tokens/env", "".join(tokens))


def make_databases() -> None:
    admin_dsn = f"postgresql://postgres:{PASSWORD.read_text()}@postgres/postgres?sslmode=disable"
    dsns = asyncio.run(provision(admin_dsn, SERVICES))
    for service in SERVICES:
        write_private(SECRETS / service / "dsn", dsns[f"SAGA_{service.upper()}_DSN"])


if __name__ == "__main__":
    {"secrets": make_secrets, "databases": make_databases}[sys.argv[1]]()
