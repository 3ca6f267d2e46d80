import pytest

from tests.support.system import deployed

BANK = {"SAGA_APP": "tests.sagas.bank"}


@pytest.fixture(scope="session")
async def bank(infra, tmp_path_factory):
    """With two replicas of each participant, shared by tests that keep to their own sagas."""
    async with deployed(infra, tmp_path_factory.mktemp("bank"), BANK) as system:
        await system.fleet.run("sale", "gift", "ledger", "seats")
        await system.fleet.run("ledger", "seats")
        yield system
