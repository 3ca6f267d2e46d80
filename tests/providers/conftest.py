import pytest

from saga_cli.standin import StandIn
from tests.providers.adapters import gateway_on
from tests.providers.checkout import Checkout
from tests.support.system import deployed


@pytest.fixture
async def providers():
    async with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
async def fresh(infra, providers, tmp_path):
    """A deployment of its own on the stand-in, with no service running yet."""
    async with deployed(infra, tmp_path, providers.env) as system:
        yield Checkout(system, providers)


@pytest.fixture(scope="session")
async def checkout(infra, tmp_path_factory):
    """All four services on the stand-in, shared by tests that keep to their own orders."""
    folder = tmp_path_factory.mktemp("checkout")
    async with StandIn(timeout_s=2) as stand_in, deployed(infra, folder, stand_in.env) as system:
        await system.run_all()
        yield Checkout(system, stand_in)


@pytest.fixture
async def gateway(providers):
    async with gateway_on(providers.env) as stripe:
        yield stripe
