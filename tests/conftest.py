import pytest
from hypothesis import settings

from saga_lab.stack import ports
from tests.support.images import IMAGES
from tests.support.infra import container_infra, docker_answers, local_infra
from tests.support.system import deployed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--infra",
        choices=["containers", "local"],
        help="Where Postgres and Kafka come from. By default, containers if Docker answers.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "infra: uses the shared Postgres and Kafka")
    config.option.infra = config.option.infra or ("containers" if docker_answers() else "local")
    if worker := getattr(config, "workerinput", None):
        # A port is chosen some time before it is bound, so two workers must not choose the same.
        number, count = int(worker["workerid"].removeprefix("gw")), worker["workercount"]
        ports._unoffered[:] = [port for port in ports._unoffered if port % count == number % count]


def pytest_report_header(config):
    if config.option.infra == "containers":
        return f"infra: testcontainers ({IMAGES['postgres']}, {IMAGES['kafka']})"
    return "infra: the local stack (Postgres and Kafka as child processes)"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "infra" in item.fixturenames:
            item.add_marker("infra")


@pytest.fixture(scope="session")
async def infra(pytestconfig, tmp_path_factory):
    """One real Postgres and one real Kafka for the whole run."""
    is_local = pytestconfig.option.infra == "local"
    source = local_infra(tmp_path_factory.mktemp("infra")) if is_local else container_infra()
    async with source as servers:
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
