"""The programs in the first release's docs, and its examples, run unchanged on today's code."""

import ast
import re

import pytest

from saga_lab.stack import free_port, provision
from tests.support.orders import body
from tests.support.released import unpack
from tests.support.system import deployed, saga, until


@pytest.fixture
def released(tmp_path):
    """Only its docs and examples, so that nothing can import its library."""
    unpack("49667d1", folder := tmp_path / "released", "docs", "examples")
    return folder


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_test_kits_page(released):
    exec("\n".join(blocks(released / "docs/testing.md")), tests := {})
    assert len([test() for name, test in list(tests.items()) if name.startswith("test_")]) == 2


async def test_the_stand_ins_program(released, infra, tmp_path):
    async def place(providers):
        async with deployed(infra, tmp_path, providers.env) as system:
            await system.run_all()
            order = body(await system.stocked(), quantity=2) | {"order_id": "O-9042"}
            endings.append((await system.client.place(order, 60))["saga"])

    endings, [program] = [], blocks(released / "docs/providers.md")
    filled_in = program.replace("...  # run the services", "await place(providers)  #")
    code = compile(filled_in, "providers.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    await eval(code, {"place": place})
    assert endings == ["COMPLETED"]


async def test_the_participant_and_the_examples(released, infra, tmp_path, mailbox, monkeypatch):
    page, example = released / "docs/participants.md", released / "examples/fraud_check"
    assert blocks(page) == [(example / "__init__.py").read_text()]
    assert blocks(page, "sql") == [(example / "migrations/0001_checks.sql").read_text()]
    monkeypatch.syspath_prepend(released)  # child processes then find its `examples` before ours
    paths, names = ["examples.fraud_check", "examples.notification_svc"], ["fraud", "notification"]

    async with deployed(infra, tmp_path, {"SAGA_APPROVERS": "fraud"}) as system:
        own = await provision(infra.admin_dsn, names, prefix=system.kafka.topic) | mailbox.env
        own |= {f"SAGA_{name.upper()}_PORT": str(free_port()) for name in names}
        migrated = await saga("migrate", *paths, env=system.env | own, cwd=released)
        assert migrated.code == 0, migrated.err
        await system.fleet.run(*system.app.services, *paths, env=own)
        sku = await system.stocked()
        orders = [body(sku, quantity=n, email=f"buys-{n}@example.com") for n in (1, 10)]
        small, large = [await system.client.place(order, 60) for order in orders]
        assert (small["saga"], large["failed_step"]) == ("COMPLETED", "fraud")

        async def both_arrived():
            return len(mailbox.subjects) >= 2

        await until(both_arrived)
    assert sorted(mailbox.subjects) == [
        ("buys-10@example.com", "Your order is cancelled"),
        ("buys-1@example.com", "Your order is confirmed"),
    ]
