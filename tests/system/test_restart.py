import pytest

from checkout.client import CheckoutClient
from saga_ops.audit.report import run_audit
from saga_ops.trace.story import trace_order
from saga_runtime.settings import read_env_file
from tests.support.orders import body
from tests.support.up import Up


@pytest.mark.slow
async def test_saga_up_stopped_and_started_has_lost_nothing(tmp_path):
    async with Up(tmp_path) as up, CheckoutClient(read_env_file(up.env_file)) as client:
        await client.set_stock("SKU-77", 10)
        finished = await client.place(body(), wait_s=30)
        in_flight = await client.place(body(payment_method="pm_capture_slow"))
    async with Up(tmp_path), CheckoutClient(env := read_env_file(up.env_file)) as client:
        assert (await client.order(finished["order_id"])).items() >= finished.items()
        assert len((await trace_order(env, finished["order_id"])).events) == 8
        assert (await client.order(in_flight["order_id"], wait_s=30))["saga"] == "COMPLETED"
        assert (await client.stock("SKU-77"))["on_hand"] == 8
        assert (await run_audit(env)).ok
