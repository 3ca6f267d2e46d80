"""The SDK in docs/how-to/own-provider.md, with its provider in memory."""

import asyncio
import secrets
from collections import defaultdict
from dataclasses import dataclass

TEST_URL = "memory"


class Refused(Exception):
    def __init__(self, code):
        self.code = code


@dataclass
class Totals:
    held: int = 0
    captured: int = 0
    refunded: int = 0


_totals, _holds, _answers = defaultdict(Totals), {}, {}
labels = defaultdict(list)


def _once_for_each_key(act):
    async def request(client, *arguments, key):
        await asyncio.sleep(0)
        if client.url != TEST_URL:
            raise ConnectionRefusedError
        if key not in _answers:
            _answers[key] = act(*arguments)
        return _answers[key]

    return request


@dataclass
class Client:
    url: str

    async def totals(self, order_id):
        return _totals[order_id]

    @_once_for_each_key
    def hold(order_id, card, amount_minor, currency):
        if card == "tok_declined":
            raise Refused("declined")
        _holds[hold_id := secrets.token_hex()] = _totals[order_id], amount_minor
        _totals[order_id].held += amount_minor
        return hold_id

    @_once_for_each_key
    def capture(hold_id):
        totals, amount_minor = _holds[hold_id]
        totals.held -= amount_minor
        totals.captured += amount_minor

    @_once_for_each_key
    def void(hold_id):
        totals, amount_minor = _holds[hold_id]
        totals.held -= amount_minor

    @_once_for_each_key
    def refund(hold_id, amount_minor):
        totals, _ = _holds[hold_id]
        if totals.refunded + amount_minor > totals.captured:
            raise Refused("too_much")
        totals.refunded += amount_minor

    @_once_for_each_key
    def label(order_id):
        labels[order_id].append(code := secrets.token_hex())
        return code
