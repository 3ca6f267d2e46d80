import shutil
import sys
from pathlib import Path

import pytest

from saga_cli.standin import StandIn
from tests.docs.test_programs import blocks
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


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """A user's folder, with the files of docs/how-to/own-provider.md and more adapters."""
    (folder := tmp_path / "shop").mkdir()
    for code in blocks("docs/how-to/own-provider.md", "python"):
        (folder / code.split()[1]).write_text(code)
    for name in ("acme.py", "own_adapters.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    (folder / "lacks_its_sdk.py").write_text("import acme_sdk")
    monkeypatch.syspath_prepend(folder)
    yield folder
    for file in folder.glob("*.py"):
        sys.modules.pop(file.stem, None)
