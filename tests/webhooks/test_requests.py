"""The settings, one request, and what a receiver's answer comes to."""

import json
import ssl
import time
from base64 import b64encode
from contextlib import aclosing
from datetime import UTC, datetime

import pytest
import standardwebhooks
import trustme
from aiohttp import encode_basic_auth, web
from hypothesis import given
from hypothesis import strategies as st

from saga_runtime.errors import UserError
from saga_runtime.protocol.rows import Saga, SagaRow, Status
from saga_runtime.values import Unwinding
from saga_runtime.webhooks import receiver
from saga_runtime.webhooks.notices import Notices, ending
from saga_runtime.webhooks.receiver import Failure, Receiver, body_of, signed_headers
from saga_runtime.webhooks.settings import webhook_settings
from saga_runtime.webhooks.table import Webhook
from tests.support.webhooks import PASSWORD, QUERY, Inbox, never, new_secret

NOW = datetime(2027, 1, 2, 3, 4, 5, 678, UTC)
WEBHOOK = Webhook("msg_1", "saga.completed", '{"saga_id":"S"}', NOW, 0)
URL = {"SAGA_WEBHOOK_URL": "http://127.0.0.1/hooks"}
RUNNING = SagaRow(order_id="S", status=Status.PENDING)
COMPLETED = SagaRow(order_id="S", status=Status.CONFIRMED, saga=Saga.COMPLETED)


async def post_to(inbox, **settings):
    async with aclosing(Receiver(webhook_settings(inbox.env | settings))) as sender:
        return await sender.post(WEBHOOK)


def endings(table="trips", deployment="d", faults=None):
    notices = Notices(table, "trip", lambda: deployment, lambda *fault: faults.append(fault))
    notices.rules.append(ending)
    return notices


@given(
    key=st.binary(min_size=24, max_size=64),
    prefix=st.sampled_from(["whsec_", ""]),
    is_padded=st.booleans(),
    saga_id=st.text(min_size=1),
    reason=st.text(st.characters(exclude_categories=["Cc", "Cs"])),
)
def test_the_specifications_library_accepts_any_ending(key, prefix, is_padded, saga_id, reason):
    secret = prefix + b64encode(key).decode().rstrip("" if is_padded else "=")
    why = Unwinding(failed_step="hotels", reason=reason, undone=("seat_freed",))
    failed = SagaRow(order_id=saga_id, status=Status.CANCELLED, saga=Saga.FAILED, unwinding=why)
    [new] = endings().webhooks_for([(RUNNING, failed)])
    body = body_of(Webhook(new.id, new.type, new.data, NOW, 0))
    keys = webhook_settings(URL | {"SAGA_WEBHOOK_SECRET": secret}).keys
    headers = signed_headers(keys, new.id, int(time.time()), body)

    assert standardwebhooks.Webhook(secret).verify(body, headers) == {
        "type": "saga.failed",
        "timestamp": "2027-01-02T03:04:05.000678Z",
        "data": {
            "plan": "trip",
            "saga_id": saga_id,
            "outcome": "FAILED",
            "failed_step": "hotels",
            "reason": reason,
            "compensations_run": ["seat_freed"],
        },
    }
    assert new.id.isidentifier()
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(secret).verify(body + b" ", headers)


def test_only_the_commit_that_ends_a_saga_tells_of_it():
    abandoned = SagaRow(order_id="S", status=Status.CONFIRMED, saga=Saga.ABANDONED)
    changes = [(RUNNING, RUNNING), (COMPLETED, COMPLETED), (RUNNING, abandoned)]
    assert [new.type for new in endings().webhooks_for(changes)] == ["saga.abandoned"]


def test_an_id_is_the_same_only_for_the_same_plan_and_deployment():
    each = (endings(), endings(), endings(table="refunds"), endings(deployment="other"))
    first, again, *others = (n.webhooks_for([(RUNNING, COMPLETED)])[0].id for n in each)
    assert first == again
    assert len({first, *others}) == 3


def test_an_owners_fields_are_added_and_replace_none():
    notices = endings()
    notices.own_fields = lambda row: {"trip_id": row.order_id, "outcome": "mine"}
    data = json.loads(notices.webhooks_for([(RUNNING, COMPLETED)])[0].data)
    assert (data["trip_id"], data["outcome"]) == ("S", "COMPLETED")


@pytest.mark.parametrize("fields", [lambda row: row.missing, lambda _: {"it": object()}])
def test_a_fault_in_a_services_code_is_reported_and_the_ending_is_still_sent(fields):
    notices = endings(faults=(faults := []))
    notices.rules.insert(0, lambda *_: 1 / 0)
    notices.own_fields = fields
    assert [new.type for new in notices.webhooks_for([(RUNNING, COMPLETED)])] == ["saga.completed"]
    assert [saga_id for saga_id, _ in faults] == ["S", "S"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SAGA_WEBHOOK_SECRET", ""),
        ("SAGA_WEBHOOK_SECRET", f"whsec_{PASSWORD}"),
        ("SAGA_WEBHOOK_SECRET", f"{PASSWORD} is not base64, though it is long enough"),
        ("SAGA_WEBHOOK_SECRET_ALTERNATE", f"whsec_{PASSWORD}é" * 4),
        ("SAGA_WEBHOOK_URL", f"127.0.0.1/{PASSWORD}"),
        ("SAGA_WEBHOOK_URL", f"ftp://shop:{PASSWORD}@127.0.0.1/"),
        ("SAGA_WEBHOOK_URL", f"http://shop:{PASSWORD}/@127.0.0.1/"),
        ("SAGA_WEBHOOK_KEEP_DAYS", "0"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(name, value):
    with pytest.raises(UserError, match=name) as refusal:
        webhook_settings(URL | {"SAGA_WEBHOOK_SECRET": new_secret(), name: value})
    assert PASSWORD not in str(refusal.value)


async def test_the_urls_credentials_and_both_signatures_arrive():
    async with Inbox() as inbox:
        assert not await post_to(inbox, SAGA_WEBHOOK_SECRET_ALTERNATE=(other := new_secret()))
    [post] = inbox.posts
    assert post.request.raw_path == f"/hooks?{QUERY}"
    assert post.request.headers["authorization"] == encode_basic_auth("shop", PASSWORD)
    assert post.request.content_type == "application/json"
    assert standardwebhooks.Webhook(other).verify(post.body, dict(post.request.headers))


@pytest.mark.parametrize(
    ("status", "headers", "cause", "wait_s"),
    [
        (307, {"location": "/moved"}, "307, and redirects are not followed", 0),
        (410, {}, "410", 0),
        (429, {"retry-after": "120"}, "429", 120),
        (503, {"retry-after": "9" * 5000}, "503", 3600),
        (503, {"retry-after": "soon"}, "503", 0),
    ],
)
async def test_any_answer_but_2xx_is_a_failure(status, headers, cause, wait_s):
    async def answer(_):
        return web.Response(status=status, headers=headers, text=PASSWORD)

    async with Inbox() as inbox:
        inbox.answer = answer
        assert await post_to(inbox) == Failure(f"the receiver answered {cause}", wait_s)
    assert len(inbox.posts) == 1


async def test_a_huge_answer_is_not_read():
    sent_mib = 0

    async def flood(post):
        nonlocal sent_mib
        await (response := web.StreamResponse()).prepare(post.request)
        for sent_mib in range(1, 257):  # noqa: B007
            await response.write(bytes(2**20))
        return response

    async with Inbox() as inbox:
        inbox.answer = flood
        assert await post_to(inbox) is None
    assert 0 < sent_mib < 64


async def test_a_receiver_that_fails_to_answer_is_described_without_its_url(monkeypatch):
    async def babble(post):
        post.request.transport.write(b"not HTTP\r\n\r\n")
        await never(post)

    async with Inbox() as inbox:
        inbox.answer = babble
        assert await post_to(inbox) == Failure("the request failed (ClientResponseError)")
        inbox.answer = never
        monkeypatch.setattr(receiver, "TIMEOUT_S", 0.1)
        assert await post_to(inbox) == Failure("the receiver gave no answer in 0.1 s")
        monkeypatch.undo()
    assert await post_to(inbox) == Failure("the receiver cannot be reached (Connection refused)")


async def test_nothing_is_sent_to_a_receiver_whose_certificate_is_not_trusted():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    async with Inbox(tls) as inbox:
        assert "certificate is not trusted" in (await post_to(inbox)).cause
    assert not inbox.posts
