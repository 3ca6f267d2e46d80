"""The fields that an operator can add to an action on an escalation."""

import pytest

from saga_runtime import Client
from tests.sagas.bank import SaleAsked, sale
from tests.support.orders import ADDRESS, unique
from tests.support.system import until


async def act(system, service, saga_id, verb, **fields):
    path, body = f"/escalations/{saga_id}/{verb}", {"operator": "ann", **fields}
    return await system.client.request(service, "POST", path, body, admin=True)


@pytest.mark.parametrize(
    ("verb", "fields", "named"),
    [
        ("retry", {"ship_to": ADDRESS | {"city": ""}}, "ship_to.city"),
        ("done", {"tracking_code": 7}, "tracking_code"),
        ("done", {"ship_to": ADDRESS}, "ship_to goes with retry"),
        ("retry", {"colour": "red"}, "colour"),
    ],
)
async def test_shipping_takes_only_an_address_or_a_tracking_code(shop, verb, fields, named):
    reply = await act(shop, "shipping", "any", verb, **fields)
    assert reply.status == 422
    assert reply.detail.startswith(named)


async def test_done_takes_the_fields_of_the_fact_and_no_others(bank):
    async with Client(bank.env) as client:
        asked = SaleAsked(area="no such area", trick="refuse the undo")
        await client.start(sale, saga_id := unique("sale"), asked)
        escalated = "SELECT 1 FROM sale_steps WHERE order_id = $1 AND escalation IS NOT NULL"
        await until(lambda: bank.sql("ledger", escalated, saga_id))
        for verb, fields in (("done", {"memo": 7}), ("done", {"x": 1}), ("retry", {"memo": ""})):
            reply = await act(bank, "ledger", saga_id, verb, **fields)
            assert (reply.status, reply.detail.partition(":")[0]) == (422, min(fields))
        assert (await act(bank, "ledger", saga_id, "done", memo="by hand")).status == 200
        ended = await client.wait(sale, saga_id, 30)
    assert (ended["saga"], ended["facts"]["Credited"]) == ("FAILED", {"memo": "by hand"})
