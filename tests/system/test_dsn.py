"""A DSN that works with psql works here, or start-up says which option cannot."""

import socket
import time

import pytest

from saga_runtime.errors import OutageError, SetupError
from saga_runtime.postgres.database import Database
from tests.faults.postgres_servers import PgBouncer
from tests.support.system import saga


def session(infra, options):
    return Database({"SAGA_ORDER_DSN": f"{infra.admin_dsn}&{options}"}, "order").session()


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=10",
        "connect_timeout=0",
        "keepalives=1",
        "keepalives=0&keepalives_idle=0",
        "channel_binding=prefer&gssencmode=disable&sslsni=1&sslcompression=0&sslcertmode=allow",
        "client_encoding=auto&fallback_application_name=x&load_balance_hosts=random",
    ],
)
async def test_libpqs_options_are_accepted(infra, options):
    async with session(infra, options) as connection:
        assert await connection.fetchval("SHOW application_name") == "saga-order"


async def test_server_settings_reach_the_server(infra):
    options = "application_name=a%26b&options=-c%20work_mem%3D7MB&lock_timeout=3s"
    async with session(infra, options) as connection:
        names = ("application_name", "work_mem", "lock_timeout")
        assert [await connection.fetchval(f"SHOW {name}") for name in names] == ["a&b", "7MB", "3s"]


async def test_keepalives_reach_the_socket(infra):
    async with session(infra, "keepalives_interval=11&keepalives_count=4") as connection:
        read = connection._transport.get_extra_info("socket").getsockopt
        assert read(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert read(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 11
        assert read(socket.IPPROTO_TCP, socket.TCP_KEEPCNT) == 4


async def test_connect_timeout_bounds_the_wait_for_a_silent_host():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dsn = f"postgresql://x@127.0.0.1:{silent.getsockname()[1]}/x?connect_timeout=1"
        started_at = time.monotonic()
        with pytest.raises(OutageError, match="TimeoutError"):
            await Database({"SAGA_ORDER_DSN": dsn}, "order").fetch("SELECT")
    assert time.monotonic() - started_at < 4.5  # the default is 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("channel_binding=require", "cannot do what channel_binding demands"),
        ("gssencmode=require", "cannot do what gssencmode demands"),
        ("require_auth=scram-sha-256", "cannot do what require_auth demands"),
        ("sslsni=0", "cannot do what sslsni demands"),
        ("sslrootcert=system", "needs sslmode=verify-full"),
        (f"sslmode=verify-full&sslrootcert={__file__}", "no certificate"),
        ("sslmode=verify-full&sslrootcert=/", "SAGA_ORDER_DSN"),
        ("connect_timeout=soon", "connect_timeout must be a whole number"),
        ("keepalives_count=1000", "up to 127"),
        ("conect_timeout=10", "conect_timeout"),
        ("work_mem=lots", "work_mem"),
        ("shared_buffers=1GB", "shared_buffers"),
        ("options=nonsense", "nonsense"),
        ("no-value", "not a valid DSN"),
    ],
)
async def test_an_option_that_cannot_work_is_refused_by_name(infra, options, cause):
    with pytest.raises(SetupError, match=cause):
        async with session(infra, options):
            pass


async def test_start_up_takes_libpqs_options_and_stops_at_an_unknown_one(system):
    dsn = system.env["SAGA_ORDER_DSN"]
    tuned = f"{dsn}&connect_timeout=10&keepalives=1&keepalives_idle=30"
    await system.fleet.run("order", env={"SAGA_ORDER_DSN": tuned})
    mistyped = system.env | {"SAGA_ORDER_DSN": f"{dsn}&keepalive=1"}
    done = await saga("run", "order", env=mistyped, timeout_s=30)
    assert done.code == 2
    assert "SAGA_ORDER_DSN is refused" in done.err
    assert '"keepalive"' in done.err


async def test_an_option_that_a_pooler_does_not_know_is_refused(system, tmp_path):
    async with PgBouncer(system.env, tmp_path, pool_mode="session") as pooler:
        mistyped = {"SAGA_ORDER_DSN": pooler.env["SAGA_ORDER_DSN"] + "&keepalive=1"}
        with pytest.raises(SetupError, match="keepalive"):
            await Database(mistyped, "order").fetch("SELECT")
