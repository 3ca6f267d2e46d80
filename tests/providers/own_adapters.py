"""Adapters as a user would write them, most with one planted fault.

The `own_folder` fixture puts this file beside the manual's example and its SDK.
"""

import asyncio
import secrets

import acme
from acme_gateway import AcmeGateway, key_of

from payment_svc import adapter as pay
from shipping_svc import adapter as ship


def rekeyed(method, key):
    """The example, with another key for one of its methods."""

    async def call(self, subject, request):
        request = request._replace(key=key(subject, request))
        return await getattr(AcmeGateway, method)(self, subject, request)

    return type("Rekeyed", (AcmeGateway,), {method: call})


def answering(method, answer, base=AcmeGateway):
    async def call(self, subject, request):
        return answer

    return type("Answering", (base,), {method: call})


def new_key(*_):
    return secrets.token_hex()


HoldsTwice, CapturesTwice = rekeyed("authorize", new_key), rekeyed("capture", new_key)
RefundsTwice, RefundsAPartTwice = rekeyed("refund", new_key), rekeyed("refund_part", new_key)
KeysByCard = rekeyed("authorize", lambda payment, _: payment.payment_method)
KeysByAmount = rekeyed("refund_part", lambda part, _: f"{part.order_id}/{part.amount_minor}")
KeysByRefundId = rekeyed("refund_part", lambda part, _: part.refund_id)
CutsKeysShort = rekeyed("refund_part", lambda _, request: request.key[:64])
KeepsOnlyAscii = rekeyed("refund_part", lambda _, request: request.key.encode("ascii", "ignore"))
NeverVoids = answering("void", pay.Undone())
NeverEnds = answering("refund", pay.UndoPending(0))
ForgetsToReturn = answering("capture", None)
AnswersAnotherCall = answering("capture", pay.Undone())
AnswersWithAClass = answering("capture", pay.Captured)
GivesANumber = answering("authorize", pay.Authorized(7))
GivesNoReference = answering("authorize", pay.Authorized(None))


class RemembersInMemory(AcmeGateway):
    def __init__(self, env):
        super().__init__(env)
        self.salt = new_key()

    async def capture(self, payment, request):
        return await super().capture(payment, request._replace(key=request.key + self.salt))


class LooksThenLeaps(AcmeGateway):
    async def capture(self, payment, request):
        if (await self.client.totals(payment.order_id)).captured:
            return pay.Captured()
        return await super().capture(payment, request._replace(key=new_key()))


class DeclinesInAnOutage(AcmeGateway):
    async def authorize(self, payment, request):
        try:
            return await super().authorize(payment, request)
        except OSError:
            return pay.Declined("no answer")


class RaisesForADecline(AcmeGateway):
    async def authorize(self, payment, request):
        answer = await super().authorize(payment, request)
        if isinstance(answer, pay.Declined):
            raise RuntimeError(answer.reason)
        return answer


class HidesARefusal(AcmeGateway):
    async def refund_part(self, refund, request):
        await super().refund_part(refund, request)
        return pay.Undone()


class AcmeCarrier:
    def __init__(self, env):
        self.client = acme.Client(ship.setting(env, "SAGA_ACME_URL"))

    async def book(self, shipment, request):
        if shipment.ship_to.country == "AQ":
            return ship.BookingRefused("too far")
        return ship.Booked(shipment.order_id)

    async def release(self, shipment, request):
        return ship.Released()

    async def buy_label(self, shipment, request):
        return ship.LabelBought(await self.client.label(shipment.reference, key=key_of(request)))


InventsALabel = answering("buy_label", ship.LabelBought("1"), AcmeCarrier)
ServesEverywhere = answering("book", ship.Booked("1"), AcmeCarrier)


class BuysTwice(AcmeCarrier):
    async def buy_label(self, shipment, request):
        return await super().buy_label(shipment, request._replace(key=new_key()))


class BuysAtBooking(AcmeCarrier):
    async def book(self, shipment, request):
        await self.client.label(shipment.order_id, key=key_of(request))
        return await super().book(shipment, request)


class RefusesInAnOutage(AcmeCarrier):
    async def buy_label(self, shipment, request):
        try:
            return await super().buy_label(shipment, request)
        except OSError:
            return ship.LabelRefused("no answer")


class Unfinished(pay.Gateway):
    def __init__(self, env):
        pass

    authorize = capture = void = AcmeGateway.void


class Blocking(AcmeGateway):
    def void(self, payment, request):
        pass


class TakesNoRequest(AcmeGateway):
    async def void(self, payment):
        pass


async def made_later(env):
    await asyncio.sleep(0)


def needs_a_setting(env):
    return env["SAGA_ACME_KEY"]
