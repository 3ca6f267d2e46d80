"""A real broker with ACLs, that wants a client certificate on one port and a JWT on another."""

import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest
from cryptography.hazmat.primitives import serialization

from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_lab.stack import Fleet, Kafka, Postgres, free_port
from saga_ops.deployment.binding import Change
from saga_ops.migrate import migrate
from saga_runtime.errors import SetupError, UserError
from saga_runtime.kafka.clients import Kafka as KafkaClients
from tests.support.certificates import write_certificate
from tests.support.infra import Infra
from tests.support.issuer import AUDIENCE, SECRET, Issuer
from tests.support.orders import body, unique
from tests.support.system import System, saga, unmigrated, until
from tests.support.traffic import STOCK, all_complete, drained, load, logs

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[2] / "docs/how-to/managed-kafka.md"
OAUTH = "org.apache.kafka.common.security.oauthbearer"
# The numbers of Kafka's protocol.
ANY, TOPIC, GROUP, LITERAL, ALLOW = 1, 2, 3, 3, 3
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}


@pytest.fixture(scope="module")
async def servers(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("managed"), trustme.CA()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    write_certificate(authority, folder / "broker.pem")
    (keys := folder / "keys.json").write_text((issuer := Issuer(authority)).key_set())
    certified, signed = (f"127.0.0.1:{free_port()}" for _ in range(2))
    postgres, kafka = Postgres(folder / "postgres"), Kafka(folder / "kafka")
    for name in ("listeners", "advertised.listeners"):
        kafka.properties[name] += f",SSL://{certified},SASL_SSL://{signed}"
    oauth = "listener.name.sasl_ssl.oauthbearer"
    kafka.properties |= {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(ca),
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{oauth}.sasl.jaas.config": f"{OAUTH}.OAuthBearerLoginModule required;",
        f"{oauth}.sasl.server.callback.handler.class": (
            f"{OAUTH}.OAuthBearerValidatorCallbackHandler"
        ),
        f"{oauth}.connections.max.reauth.ms": "3600000",  # so that a session ends with its token
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": issuer.url,
        "sasl.oauthbearer.clock.skew.seconds": "0",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the plain port's
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}"
            patch.setenv("JAVA_TOOL_OPTIONS", allowed)
            await asyncio.gather(postgres.start(), kafka.start())
        async with issuer.serving():
            yield SimpleNamespace(
                infra=Infra(postgres.admin_dsn, kafka.bootstrap),
                authority=authority,
                issuer=issuer,
                certified={"SAGA_KAFKA_BOOTSTRAP": certified, "SAGA_KAFKA_CA_FILE": str(ca)},
                signed={"SAGA_KAFKA_BOOTSTRAP": signed, "SAGA_KAFKA_CA_FILE": str(ca)},
            )
    finally:
        await asyncio.gather(postgres.stop(), kafka.stop())


@pytest.fixture
async def env(servers):
    """A new deployment's settings, which reach Kafka as a super user."""
    return await unmigrated(servers.infra)


def documented_acls(command, services=SERVICES):
    """From the manual's table, so that it is what is tested. `None` stands for the topic."""
    rows = (line.split("|")[1:4] for line in MANUAL.read_text().splitlines() if line[:1] == "|")
    [(on_topic, on_groups)] = (rest for first, *rest in rows if f"`{command}`" in first)
    acls = [(None, operation) for operation in re.findall(r"`(\w+)`", on_topic)]
    return acls + [(s, name) for s in services for name in re.findall(r"`(\w+)`", on_groups)]


async def user_with(env, acls):
    kafka, user = KafkaClients(env), unique("user")
    async with kafka.admin() as admin:
        for service, operation in acls:
            resource = (GROUP, kafka.group(service)) if service else (TOPIC, kafka.topic)
            grant = (*resource, LITERAL, f"User:{user}", "*", OPERATIONS[operation], ALLOW)
            reply = await admin._send_request(CreateAclsRequest(*grant))
            assert reply.creation_responses[0][0] == 0

        async def has_reached_the_broker():
            anything = DescribeAclsRequest(ANY, None, ANY, f"User:{user}", None, ANY, ANY)
            found = (await admin._send_request(anything)).resources
            return sum(len(resource[-1]) for resource in found) == len(acls)

        await until(has_reached_the_broker)
    return user


def certificate(authority, user):
    leaf = authority.issue_cert("client.invalid", common_name=user)
    return {
        "SAGA_KAFKA_CERT": leaf.cert_chain_pems[0].bytes().decode(),
        "SAGA_KAFKA_KEY": leaf.private_key_pem.bytes().decode(),
    }


async def certified(servers, env, acls):
    return env | servers.certified | certificate(servers.authority, await user_with(env, acls))


def in_files(settings, folder):
    for name, value in settings.items():
        (folder / name).write_text(value)
    return {f"{name}_FILE": str(folder / name) for name in settings}


@asynccontextmanager
async def checkout(env, folder):
    async with Fleet(env, folder) as fleet, CheckoutClient(env) as client:
        yield System(env, fleet, client)


async def completes(system):
    order = await system.client.place(body(await system.stocked()), wait_s=30)
    assert order["saga"] == "COMPLETED"
    await drained(system)
    return order["order_id"]


async def test_a_checkout_completes_with_client_certificates_and_only_the_documented_acls(
    servers, env, tmp_path
):
    async def as_user_of(command):
        return await certified(servers, env, documented_acls(command))

    with pytest.raises(UserError, match="ACLs do not allow creating it"):
        await migrate(await as_user_of("migrate"))
    await migrate(await certified(servers, env, [*documented_acls("migrate"), (None, "Create")]))
    assert await migrate(await as_user_of("migrate")) == []

    async with checkout(await as_user_of("run --no-relay"), tmp_path) as system:
        await system.run_all(relay=False)
        await system.fleet.relay(*SERVICES, env=await as_user_of("relay"))
        order_id = await completes(system)
        status = await saga("status", "--json", env=await as_user_of("status"))
        assert '"kafka_trouble": null' in status.out
        dry_run = await saga("recover", "order", "--dry-run", env=await as_user_of("recover"))
        assert dry_run.code == 0, dry_run.err
        trace = await saga("trace", order_id, env=await as_user_of("trace"))
        assert "ShipmentDispatched" in trace.out
        assert "ACLs" not in trace.out
        for command in (["audit"], ["parked", "list"]):
            done = await saga(*command, env=await as_user_of(command[0]))
            assert done.code == 0, done.err


async def test_migrate_uses_a_topic_that_exists_and_needs_each_documented_acl(servers, env):
    await migrate(env)
    taker = await unmigrated(servers.infra, {"SAGA_TOPIC": env["SAGA_TOPIC"]})
    needed = documented_acls("migrate --rebind")
    for missing in (*documented_acls("migrate"), needed[-1]):
        lacking = await certified(servers, taker, [acl for acl in needed if acl != missing])
        with pytest.raises(SetupError, match="ACLs do not allow this"):
            await migrate(lacking, change=Change.REBIND)
    assert await migrate(await certified(servers, taker, needed), change=Change.REBIND)


async def test_a_service_with_no_acls_stops_and_says_so(servers, env):
    await migrate(env)
    done = await saga("run", "order", env=await certified(servers, env, []))
    assert done.code == 2
    assert "ACLs do not allow this" in done.err


async def test_a_checkout_goes_on_with_oauth_while_tokens_expire_and_their_endpoint_fails(
    servers, env, tmp_path, monkeypatch
):
    monkeypatch.setattr(issuer := servers.issuer, "lifetime_s", 4)
    await migrate(env)
    env |= servers.signed | issuer.settings(await user_with(env, documented_acls("run")))
    async with checkout(env, tmp_path) as system:
        services = await system.run_all()
        sku = await system.stocked(STOCK)
        async with load(system, sku) as accepted:
            await asyncio.sleep(2 * issuer.lifetime_s)
        await all_complete(system, sku, accepted)
        with monkeypatch.context() as patch:
            patch.setattr(issuer, "is_down", True)
            await logs(services, "SAGA_KAFKA_OAUTH_TOKEN_URL answers 503")
        await completes(system)
    assert SECRET not in services.output()


async def test_a_checkout_completes_with_a_token_file(servers, env, tmp_path):
    await migrate(env)
    token = servers.issuer.token(await user_with(env, documented_acls("run")))
    env |= servers.signed | in_files({"SAGA_KAFKA_OAUTH_TOKEN": token}, tmp_path)
    async with checkout(env, tmp_path / "logs") as system:
        services = await system.run_all()
        await completes(system)
    assert token not in services.output()


async def test_a_renewed_certificate_with_an_encrypted_key_needs_no_restart(servers, tmp_path):
    def encrypted(authority):
        pems = certificate(authority, "saga")
        key = serialization.load_pem_private_key(pems["SAGA_KAFKA_KEY"].encode(), None)
        locked = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"horse"),
        )
        return in_files(pems | {"SAGA_KAFKA_KEY": locked.decode()}, tmp_path)

    env = servers.certified | encrypted(trustme.CA())
    with pytest.raises(UserError, match="SAGA_KAFKA_KEY_PASSWORD"):
        KafkaClients(env)
    kafka = KafkaClients(env | {"SAGA_KAFKA_KEY_PASSWORD": "horse"})
    with pytest.raises(SetupError, match="wants a client certificate that it trusts"):
        await kafka.cluster_id()
    encrypted(servers.authority)
    assert await kafka.cluster_id()


async def test_a_missing_certificate_is_not_taken_for_an_outage(servers):
    for _ in range(10):
        with pytest.raises(SetupError, match="wants a client certificate that it trusts"):
            await KafkaClients(servers.certified).cluster_id()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"SAGA_KAFKA_OAUTH_CLIENT_SECRET": "wrong-horse"}, "answers 401, invalid_client"),
        ({"SAGA_KAFKA_OAUTH_AUDIENCE": "other"}, "the token is refused.*invalid_token"),
    ],
)
async def test_a_refusal_under_oauth_is_not_taken_for_an_outage(servers, wrong, cause):
    kafka = KafkaClients(servers.signed | servers.issuer.settings("saga") | wrong)
    with pytest.raises(SetupError, match=cause) as refusal:
        await kafka.cluster_id()
    assert "horse" not in str(refusal.value)
