import asyncpg
import pytest

from benchmarks.books import BenchmarkError, Books, audit
from benchmarks.contenders.base import TOTALS, read_books
from benchmarks.contenders.peer import create_tables
from benchmarks.workloads import Cart
from saga_lab.stack import Postgres

ONE_SALE = """
    TRUNCATE orders, payments, shipments;
    INSERT INTO orders VALUES ('O-1', 'CONFIRMED', '[]', '{}', 1400, 'USD');
    INSERT INTO payments VALUES ('O-1', 'CHARGED', 1400);
    INSERT INTO shipments VALUES ('O-1', 'DISPATCHED');
    UPDATE stock SET on_hand = 8, reserved = 0;
"""


@pytest.fixture(scope="module")
async def peer_dsn(tmp_path_factory):
    async with Postgres(tmp_path_factory.mktemp("benchmark")) as postgres:
        await create_tables(postgres.admin_dsn, {"SKU-1": 10})
        yield postgres.admin_dsn


@pytest.mark.parametrize(
    ("planted", "complaint"),
    [
        ("DELETE FROM orders", "orders is 0 in its tables and 1 by its answers"),
        ("INSERT INTO payments VALUES ('O-2', 'CHARGED', 1)", "charged_minor is 1,401"),
        ("INSERT INTO payments VALUES ('O-2', 'CAPTURE_FAILED', 5)", "authorized_minor is 5"),
        ("UPDATE stock SET on_hand = 7", "units_sold is 3"),
        ("UPDATE stock SET reserved = 1", "units_held is 1"),
        ("UPDATE shipments SET status = 'BOOKED'", "dispatched is 0.*couriers_held is 1"),
    ],
)
async def test_the_audit_fails_on_a_planted_discrepancy(peer_dsn, planted, complaint):
    seen, dsns = Books(), dict.fromkeys(TOTALS, peer_dsn)
    seen.enter(Cart.of([{"sku": "SKU-1", "quantity": 2, "unit_price_minor": 700}]))
    connection = await asyncpg.connect(peer_dsn)
    try:
        await connection.execute(ONE_SALE)
        audit(seen, await read_books(dsns))
        await connection.execute(planted)
    finally:
        await connection.close()

    with pytest.raises(BenchmarkError, match=complaint):
        audit(seen, await read_books(dsns))
