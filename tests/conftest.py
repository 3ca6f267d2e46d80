import pytest
from hypothesis import settings

from tests.support.infra import local_infra
from tests.support.system import deployed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
async def infra(tmp_path_factory):
    """One real Postgres and one real Kafka for the whole run."""
    async with local_infra(tmp_path_factory.mktemp("infra")) as servers:
        yield servers


@pytest.fixture
async def system(infra, tmp_path):
    """Fresh databases and a fresh topic, with no service running yet."""
    async with deployed(infra, tmp_path) as fresh:
        yield fresh


@pytest.fixture(scope="session")
async def shop(infra, tmp_path_factory):
    """All four services, shared by tests that keep to their own orders and SKUs."""
    async with deployed(infra, tmp_path_factory.mktemp("shop")) as shared:
        await shared.run_all()
        yield shared
