"""A newcomer's slips, each of which gets one plain sentence. None needs a running service."""

import subprocess
import sys

import pytest

from saga_runtime import Client
from saga_runtime.errors import UserError
from saga_testing import Saga
from tests.sagas.bank import GiftAsked, GiftSigned, gift

ASKED = GiftAsked(card="tok")


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("start", (gift, "A", ASKED), "async with"),
        ("start", ("gift", "A", ASKED), "the Plan itself"),
        ("refuse", ("gift", "A", GiftSigned, "no"), "the Plan itself"),
        ("wait", (gift, 7), "must be a str"),
        ("start", (gift, "A", GiftAsked), "not the class"),
        ("signal", (gift, "A", GiftSigned), "not the class"),
        ("signal", (gift, "A", {}), "one of the plan's facts"),
    ],
)
async def test_the_client_names_the_slip(method, arguments, words):
    with pytest.raises(UserError, match=words):
        await getattr(Client({}), method)(*arguments)


def test_the_test_kit_names_the_slip():
    with pytest.raises(TypeError, match="give an instance, GiftAsked"):
        Saga(gift).start({"card": "tok"})
    with pytest.raises(TypeError, match="not its handler"):
        Saga(gift).answer(lambda: None)


def test_the_app_may_follow_the_command():
    command = [sys.executable, "-m", "saga_cli", "flow", "--app", "tests.sagas.bank"]
    assert "GiftSigned" in subprocess.check_output(command, text=True)
