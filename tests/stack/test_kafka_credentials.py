"""How Kafka's credentials are read, fetched and renewed. No broker takes part."""

import asyncio
import os
from base64 import urlsafe_b64decode
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme
from aiokafka.errors import KafkaConnectionError, SaslAuthenticationFailed

from saga_runtime.errors import UserError
from saga_runtime.kafka import oauth
from saga_runtime.kafka.security import Security
from tests.support.issuer import Issuer

BROKER = {"SAGA_KAFKA_BOOTSTRAP": "127.0.0.1:1"}  # never contacted


def provider(env):
    return Security(BROKER | env).options()["sasl_oauth_token_provider"]


@pytest.fixture
async def issuer():
    async with Issuer(trustme.CA()).serving() as serving:
        yield serving


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(oauth, "time", clock := SimpleNamespace(now_s=0))
    clock.monotonic = lambda: clock.now_s
    return clock


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"KEY": "horse"}, "SAGA_KAFKA_KEY needs SAGA_KAFKA_CERT"),
        ({"CERT": "horse"}, "must be a certificate and its key in PEM"),
        ({"CERT": "horse", "TLS": "false"}, "needs TLS"),
        ({"OAUTH_TOKEN_URL": "https://127.0.0.1/"}, "needs SAGA_KAFKA_OAUTH_CLIENT_ID"),
        ({"OAUTH_TOKEN_URL": "http://login.invalid/"}, "must be an https:// URL"),
        ({"OAUTH_TOKEN_URL": "https://a:horse@127.0.0.1/"}, "no user or password"),
        ({"OAUTH_CLIENT_SECRET": "horse"}, "needs SAGA_KAFKA_OAUTH_TOKEN_URL"),
        ({"OAUTH_TOKEN": "horse", "USERNAME": "a", "PASSWORD": "horse"}, "set only one"),
        ({"OAUTH_TOKEN": "horse", "SASL_MECHANISM": "PLAIN"}, "is for OAUTHBEARER"),
        ({"OAUTH_TOKEN": "horse", "OAUTH_EXTENSIONS": "a=\x01"}, "SAGA_KAFKA_OAUTH_EXTENSIONS"),
        ({"SASL_MECHANISM": "OAUTHBEARER"}, "needs one of"),
    ],
)
def test_a_wrong_setting_is_named_and_not_shown(settings, message):
    with pytest.raises(UserError, match=message) as refusal:
        Security(BROKER | {f"SAGA_KAFKA_{name}": value for name, value in settings.items()})
    assert "horse" not in str(refusal.value)


def test_a_renewed_password_is_taken_up_but_a_file_being_replaced_changes_nothing(tmp_path):
    (file := tmp_path / "password").write_text("old")
    security = Security(
        BROKER | {"SAGA_KAFKA_USERNAME": "a", "SAGA_KAFKA_PASSWORD_FILE": str(file)}
    )
    for change in (file.unlink, file.touch):
        change()
        assert security.options()["sasl_plain_password"] == "old"
    file.write_text("new")
    assert security.options()["sasl_plain_password"] == "new"


async def test_a_token_file_is_read_for_each_connection(tmp_path):
    (file := tmp_path / "token").write_text("first\n")
    extensions = {"SAGA_KAFKA_OAUTH_EXTENSIONS": "logicalCluster=lkc-1,pool=a=b"}
    tokens = provider({"SAGA_KAFKA_OAUTH_TOKEN_FILE": str(file)} | extensions)
    assert tokens.extensions() == {"logicalCluster": "lkc-1", "pool": "a=b"}
    assert await tokens.token() == "first"
    file.write_text("second")
    assert await tokens.token() == "second"
    file.write_text("third\x01pool=other")
    with pytest.raises(SaslAuthenticationFailed, match="the token and nothing else"):
        await tokens.token()


async def test_clients_share_a_token_that_is_renewed_early_and_outlasts_an_outage(issuer, clock):
    env = issuer.settings("saga") | {"SAGA_KAFKA_OAUTH_SCOPE": "read write"}
    [token] = set(await asyncio.gather(*(provider(env).token() for _ in range(5))))
    assert issuer.requests == [{"grant_type": "client_credentials", "scope": "read write"}]

    issuer.is_down, clock.now_s = True, issuer.lifetime_s / 2
    assert await provider(env).token() == await provider(env).token() == token
    assert len(issuer.requests) == 2
    clock.now_s = issuer.lifetime_s
    with pytest.raises(KafkaConnectionError, match="answers 503"):
        await provider(env).token()

    issuer.is_down, clock.now_s = False, clock.now_s + 1
    assert await provider(env).token()
    assert len(issuer.requests) == 4


async def test_the_secret_goes_only_to_an_endpoint_that_is_trusted(issuer):
    other = {"SAGA_KAFKA_OAUTH_CA": trustme.CA().cert_pem.bytes().decode()}
    with pytest.raises(SaslAuthenticationFailed, match="certificate verify failed"):
        await provider(issuer.settings("saga") | other).token()
    assert issuer.requests == []


async def test_awss_signer_makes_the_token_for_msk(monkeypatch):
    """Credentials in the environment come first in AWS's chain, and signing needs no network."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "FAKEKEYID",
        "AWS_SECRET_ACCESS_KEY": "fake-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    options = Security(BROKER | {"SAGA_KAFKA_MSK_REGION": "eu-west-1"}).options()
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    token = await options["sasl_oauth_token_provider"].token()
    signed = dict(parse_qsl(urlsplit(urlsafe_b64decode(token + "==").decode()).query))
    key_id, _, region, service, _ = signed["X-Amz-Credential"].split("/")
    assert (key_id, region, service) == ("FAKEKEYID", "eu-west-1", "kafka-cluster")
    assert signed["Action"] == "kafka-cluster:Connect"
