"""A gateway or carrier that the settings name as `module:factory`."""

import os

import pytest

from payment_svc.choosing import open_gateway
from saga_runtime.errors import UserError
from tests.support.orders import body
from tests.support.system import deployed, saga, until

OWN = {
    "SAGA_PAYMENT_PROVIDER": "acme_gateway:AcmeGateway",
    "SAGA_SHIPPING_PROVIDER": "own_adapters:AcmeCarrier",
    "SAGA_ACME_URL": "memory",
}


@pytest.fixture
def importable(own_folder, monkeypatch):
    """By the commands that a test starts."""
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(own_folder)])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("no.such:Gateway", "there is no module 'no.such'"),
        ("lacks_its_sdk:Gateway", "No module named 'acme_sdk'"),
        ("own_adapters:Missing", "own_adapters has no function or class named Missing"),
        ("own_adapters:made_later", "not `async def`"),
        ("own_adapters:needs_a_setting", "KeyError: 'SAGA_ACME_KEY'"),
        ("own_adapters:Unfinished", "it lacks refund, refund_part$"),
        ("own_adapters:AcmeCarrier", "AcmeCarrier is no Gateway: it lacks authorize, capture"),
        ("own_adapters:Blocking", "Blocking.void must be `async def`"),
        ("own_adapters:TakesNoRequest", r"void must take \(payment, request\)"),
        ("own_adapters.AcmeGateway", "or your own as module:factory"),
        ("./own_adapters.py:AcmeGateway", "or your own as module:factory"),
    ],
)
def test_a_wrong_adapter_stops_start_up(own_folder, path, message):
    with pytest.raises(UserError, match=f"^SAGA_PAYMENT_PROVIDER.*{message}"):
        open_gateway({"SAGA_PAYMENT_PROVIDER": path})


@pytest.mark.slow
async def test_orders_run_on_it_and_each_command_knows_it(infra, tmp_path, importable):
    async def refusal(*command, **settings):
        done = await system.saga(*command, **settings)
        assert (done.code, "Traceback" in done.err) == (2, False)
        return " ".join(done.err.split())

    async with deployed(infra, tmp_path, OWN) as system:
        services, sku = await system.run_all(), await system.stocked()
        for card, ending in [("tok_good", "COMPLETED"), ("tok_declined", "FAILED")]:
            await system.client.place(order := body(sku, payment_method=card))
            assert (await system.client.order(order["order_id"], wait_s=30))["saga"] == ending
        await system.settled()
        assert "acme_gateway:AcmeGateway, not the sandbox" in await refusal("scenario")
        assert "not with the adapter acme_gateway:" in await refusal("audit", "--provider")
        await services.stop()

        bound = "belongs to the provider `acme_gateway:AcmeGateway`"
        for other in ("", "own_adapters:NeverVoids"):
            assert bound in await refusal("run", "payment", SAGA_PAYMENT_PROVIDER=other)
            assert bound in await refusal("recover", "payment", SAGA_PAYMENT_PROVIDER=other)
        assert (await system.saga("recover", "payment", "shipping")).code == 0
        renamed = {"SAGA_PAYMENT_PROVIDER": "own_adapters:AcmeGateway"}
        assert bound in await refusal("migrate", **renamed)
        assert (await system.saga("migrate", "--rebind", **renamed)).code == 0
        assert (await system.saga("audit", **renamed)).code == 0


@pytest.mark.slow
async def test_a_wrong_answer_is_an_unknown_outcome(infra, tmp_path, importable):
    wrong = OWN | {"SAGA_PAYMENT_PROVIDER": "own_adapters:AnswersAnotherCall"}
    async with deployed(infra, tmp_path, wrong) as system:
        await system.run_all()
        await system.client.place(order := body(await system.stocked()))
        query = "SELECT status, call_error FROM payments WHERE call_tries > 1"
        [(status, error)] = await until(lambda: system.sql("payment", query))
        assert (status, "capture returned Undone" in error) == ("CAPTURING", True)
        assert (await system.client.order(order["order_id"]))["saga"] == "RUNNING"


@pytest.mark.slow
async def test_chaos_never_loads_it(tmp_path):
    absent = dict.fromkeys(["SAGA_PAYMENT_PROVIDER", "SAGA_SHIPPING_PROVIDER"], "no.such:Adapter")
    ran = await saga("chaos", "--sagas", 5, "--faults", 0, env=absent, cwd=tmp_path)
    assert ran.code == 0, ran.out + ran.err
