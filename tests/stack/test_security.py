"""Kafka over TLS with SCRAM, Postgres over TLS, and every secret in a file."""

import asyncio
import tempfile
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_lab.stack import Fleet, Kafka, Postgres, free_port, provision
from saga_lab.stack.local import fresh_settings
from saga_runtime.errors import SetupError
from saga_runtime.kafka.clients import Kafka as KafkaClients
from saga_runtime.postgres.database import Database
from tests.support.certificates import write_certificate
from tests.support.orders import body
from tests.support.system import System, saga

PASSWORD = "right-horse-battery"


def private_authority():
    """Like a CA from a plain `openssl req -x509`, it does not state its key's usage."""
    authority = trustme.CA()
    proper = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    plain = x509.CertificateBuilder(
        proper.issuer,
        proper.subject,
        proper.public_key(),
        proper.serial_number,
        proper.not_valid_before_utc,
        proper.not_valid_after_utc,
        [each for each in proper.extensions if not isinstance(each.value, x509.KeyUsage)],
    )
    key = authority.private_key_pem.bytes()
    signed = plain.sign(serialization.load_pem_private_key(key, None), hashes.SHA256())
    return trustme.CA.from_pem(signed.public_bytes(serialization.Encoding.PEM), key)


@pytest.fixture(scope="module")
async def secured(tmp_path_factory):
    folder, root, port = tmp_path_factory.mktemp("secured"), private_authority(), free_port()
    root.cert_pem.write_to_path(ca := folder / "ca.pem")
    (authority := root.create_child_ca()).cert_pem.write_to_path(folder / "intermediate.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    with tempfile.NamedTemporaryFile() as certificate:  # where Postgres's user can reach it
        write_certificate(authority, Path(certificate.name))
        tls = {"ssl": "on", "ssl_cert_file": certificate.name, "ssl_key_file": certificate.name}
        postgres = Postgres(folder / "postgres", tls)
        user = f"SCRAM-SHA-512=[name=saga,password={PASSWORD}]"
        kafka = Kafka(folder / "kafka", format_options=["--add-scram", user])
        for name in ("listeners", "advertised.listeners"):
            kafka.properties[name] += f",SASL_SSL://127.0.0.1:{port}"
        kafka.properties |= {
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "auto.create.topics.enable": "true",  # as most real brokers have it
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificate.name,
        }
        async with postgres, kafka:
            admin = postgres.admin_dsn.replace("disable", f"verify-full&sslrootcert={ca}")
            env = fresh_settings()
            secrets = await provision(admin, SERVICES) | {"SAGA_KAFKA_PASSWORD": PASSWORD}
            secrets |= {name: env.pop(name) for name in ("SAGA_API_TOKEN", "SAGA_ADMIN_TOKEN")}
            for name, secret in secrets.items():
                (folder / name).write_text(secret + "\n")
                env[f"{name}_FILE"] = str(folder / name)
            env |= {
                "SAGA_KAFKA_BOOTSTRAP": f"127.0.0.1:{port}",
                "SAGA_KAFKA_USERNAME": "saga",
                "SAGA_KAFKA_CA_FILE": str(ca),
            }
            migrated = await saga("migrate", env=env)
            assert migrated.code == 0, migrated.err
            yield env


async def test_a_checkout_completes(secured, tmp_path):
    async with Fleet(secured, tmp_path) as fleet, CheckoutClient(secured) as client:
        system = System(secured, fleet, client)
        services = await system.run_all()
        order = await client.place(body(await system.stocked()), wait_s=30)
        assert order["saga"] == "COMPLETED"
        assert len(await system.event_types(order["order_id"])) == 8
        encrypted = await system.sql(
            "order",
            "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = user",
        )
    assert {row[0] for row in encrypted} == {True}
    assert PASSWORD not in services.output()


async def partitions(env):
    kafka = KafkaClients(env)
    async with kafka.admin() as admin:
        return await kafka.partitions(admin)


async def is_encrypted(dsn):
    async with Database({"SAGA_ORDER_DSN": dsn}, "order").session() as connection:
        return await connection.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@pytest.mark.parametrize("trusted", ["ca.pem", "intermediate.pem"])
async def test_kafka_trusts_a_private_ca_on_any_python_for_the_right_host(secured, trusted):
    env = secured | {"SAGA_KAFKA_CA_FILE": secured["SAGA_KAFKA_CA_FILE"].replace("ca.pem", trusted)}
    assert await partitions(env)
    misnamed = env["SAGA_KAFKA_BOOTSTRAP"].replace("127.0.0.1", "localhost")
    with pytest.raises(SetupError, match="Hostname mismatch"):
        await partitions(env | {"SAGA_KAFKA_BOOTSTRAP": misnamed})


async def test_postgres_trusts_a_private_ca_on_any_python_for_the_right_host(secured):
    dsn = Path(secured["SAGA_ORDER_DSN_FILE"]).read_text().strip()
    assert await is_encrypted(dsn)
    with pytest.raises(SetupError, match="Hostname mismatch"):
        await is_encrypted(dsn.replace("127.0.0.1", "localhost"))


async def test_sslrootcert_system_trusts_the_systems_cas_and_no_other(secured, monkeypatch):
    ca = secured["SAGA_KAFKA_CA_FILE"]
    base = Path(secured["SAGA_ORDER_DSN_FILE"]).read_text().partition("?")[0]
    monkeypatch.setenv("SSL_CERT_FILE", ca)
    assert await is_encrypted(f"{base}?sslrootcert=system&keepalives=1")
    monkeypatch.setenv("SSL_CERT_FILE", ca.replace("ca.pem", "other-ca.pem"))
    with pytest.raises(SetupError, match="certificate verify failed"):
        await is_encrypted(f"{base}?sslrootcert=system")


async def test_a_mistyped_topic_is_reported_and_not_created(secured):
    for _ in range(2):
        done = await saga("run", "order", env=secured | {"SAGA_TOPIC": "mistyped"})
        assert "the topic mistyped does not exist" in done.err


async def refusals(env):
    commands = (["migrate"], ["run", "order"])
    for done in await asyncio.gather(*(saga(*command, env=env) for command in commands)):
        assert done.code == 2
        assert "horse" not in done.out + done.err
        assert "Traceback" not in done.err
        yield done.err


async def test_a_wrong_kafka_password_is_named_and_not_shown(secured):
    wrong = {"SAGA_KAFKA_PASSWORD_FILE": "", "SAGA_KAFKA_PASSWORD": "wrong-horse"}
    async for message in refusals(secured | wrong):
        assert "Kafka refused the SAGA_KAFKA_* settings" in message
        assert "invalid credentials" in message


async def test_a_broker_that_the_ca_did_not_sign_is_refused(secured):
    other = secured["SAGA_KAFKA_CA_FILE"].replace("ca.pem", "other-ca.pem")
    async for message in refusals(secured | {"SAGA_KAFKA_CA_FILE": other}):
        assert "certificate verify failed" in message


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("@", "-horse@", "password authentication failed"),
        ("ca.pem", "other-ca.pem", "certificate verify failed"),
        ("ca.pem", "missing.pem", "No such file"),
    ],
)
async def test_a_dsn_that_postgres_refuses_is_named_and_not_shown(secured, right, wrong, cause):
    dsn = Path(secured["SAGA_ORDER_DSN_FILE"]).read_text().strip().replace(right, wrong)
    async for message in refusals(secured | {"SAGA_ORDER_DSN_FILE": "", "SAGA_ORDER_DSN": dsn}):
        assert "SAGA_ORDER_DSN is refused" in message
        assert cause in message


async def test_a_secret_put_where_its_path_belongs_is_not_shown(secured):
    async for message in refusals(secured | {"SAGA_KAFKA_PASSWORD_FILE": PASSWORD}):
        assert "SAGA_KAFKA_PASSWORD_FILE cannot be read" in message
