import json
from xml.etree import ElementTree

import pytest

from outbox_relay.cdc.connector import Connector
from saga_lab.stack.jars import CONNECT_ARTIFACTS
from saga_runtime.errors import UserError
from tests.support.images import ROOT
from tests.support.system import saga


def env(dsn):
    return {"SAGA_KAFKA_BOOTSTRAP": "127.0.0.1:1", "SAGA_TOPIC": "shop", "SAGA_ORDER_DSN": dsn}


async def test_the_commands_print_what_the_local_stack_runs_and_no_password():
    settings = env("postgresql://order:s3cret@127.0.0.1:1/sh%22op?sslmode=verify-full")
    connector = Connector(settings, "order")
    config, setup = [await saga("cdc", verb, "order", env=settings) for verb in ("config", "setup")]

    assert json.loads(config.out) == connector.as_json()
    assert json.loads(config.out)["config"]["database.sslmode"] == "verify-full"
    assert setup.out.endswith(";\n".join(connector.setup_sql()) + ";\n")
    assert 'ON DATABASE "sh""op" TO' in setup.out
    assert "s3cret" not in config.out + setup.out


def test_deployments_on_one_server_have_slots_of_their_own_with_names_that_fit():
    service = "s" * 40
    dsns = ({f"SAGA_{service.upper()}_DSN": f"postgresql://db/{name}"} for name in "ab")
    slots = {Connector(env("") | dsn, service).slot for dsn in dsns}
    assert len(slots) == 2
    assert max(map(len, slots)) <= 63


@pytest.mark.parametrize("dsn", ["postgresql:///shop", "postgresql://db", "postgresql://db:x/shop"])
def test_a_dsn_that_debezium_cannot_use_is_refused(dsn):
    with pytest.raises(UserError, match="SAGA_ORDER_DSN must name a host"):
        Connector(env(dsn), "order")


def test_compose_builds_connect_from_the_jars_that_the_tests_run():
    dependencies = ElementTree.parse(ROOT / "deploy/connect.pom.xml").iter("dependency")
    assert tuple(":".join(part.text for part in each) for each in dependencies) == CONNECT_ARTIFACTS
