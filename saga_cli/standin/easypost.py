"""Shipments as EasyPost documents them. No carrier serves AQ."""

import secrets
from functools import partial

from saga_cli.standin.exchange import ApiError, Json, Operation
from saga_cli.standin.ledger import Ledger

UNDELIVERABLE_STREET = "0 Nowhere Lane"
_HEAVIEST_OZ = 70 * 16 * 100  # far past a real carrier's, so that any real cart ships
_ERRORS = {
    401: (401, "APIKEY.INACTIVE"),
    409: (422, "SHIPMENT.PURCHASE.IN_PROGRESS"),
    429: (429, "RATE_LIMITED"),
    500: (500, "INTERNAL_SERVER_ERROR"),
}
_TIMED_OUT = "Carrier did not respond within 10 seconds."
_LOGIN_REFUSED = "Invalid Access License number"
_ADDRESS = ("name", "street1", "city", "country")
_DECLARATION = ("contents_type", "customs_certify", "customs_signer", "eel_pfc", "customs_items")
_ITEM = ("description", "quantity", "value", "weight", "hs_tariff_number", "origin_country")


class EasyPost:
    replays = False

    def __init__(self, ledger: Ledger) -> None:
        self.refused_labels: set[str] = set()  # orders whose purchases the carrier refuses
        self.is_carrier_down = False
        self.is_login_refused = False  # by the carrier
        self.rate_error: str | None = None  # what the carrier says instead of giving rates
        self.verification_error: str | None = None  # such as E.TIMED_OUT, for every address
        self.prices = ["9.35"]  # of one service, from each of the shop's carrier accounts
        self.has_funds = True
        self.last_bought: Json = {}  # the rate
        self.last_booked: Json = {}  # as it was sent
        self._ledger = ledger
        self._shipments: dict[str, Json] = {}

    def expire_rates(self) -> None:
        for shipment in self._shipments.values():
            shipment["rates"] = []

    def error(self, status: int) -> ApiError:
        return _error(*_ERRORS[status])

    def route(self, method: str, path: list[str], params: Json, key: str | None) -> Operation:
        if (method, path) == ("POST", ["shipments"]):
            sent = params.get("shipment", {})
            return Operation("book", sent.get("reference"), partial(self._book, sent))
        if path[0] == "shipments" and path[1:] and (shipment := self._shipments.get(path[1])):
            order_id = shipment["reference"]
            match method, path[2:]:
                case "GET", []:
                    return Operation("shipment", order_id, lambda: shipment)
                case "POST", ["rerate"]:
                    return Operation("rerate", order_id, partial(self._rate, shipment))
                case "POST", ["buy"]:
                    return Operation("buy", order_id, partial(self._buy, shipment, params), path[1])
        raise _error(404, "NOT_FOUND")

    def _book(self, sent: Json) -> Json:
        _require(sent, "to_address", "from_address", "parcel")
        to, sender, customs = sent["to_address"], sent["from_address"], sent.get("customs_info")
        _require(to, *_ADDRESS)
        if to["country"] == "US":
            _require(to, "zip")
        _require(sender, *_ADDRESS, "zip", "phone")
        _require(sent["parcel"], "length", "width", "height", "weight")
        if customs:
            _require(customs, *_DECLARATION)
            for item in customs["customs_items"]:
                _require(item, *_ITEM)
        is_undeliverable = to["street1"] == UNDELIVERABLE_STREET
        unverified = self.verification_error or (is_undeliverable and "E.ADDRESS.NOT_FOUND")
        if unverified and to.get("verify_strict"):
            raise _verification_error(unverified, to["street1"])
        is_abroad = to["country"] != sender["country"]
        # As at EasyPost, these are rated, and show only at the purchase.
        flaw = "SHIPMENT.POSTAGE.FAILURE" if is_undeliverable else None
        if is_abroad and not (customs and to.get("phone")):
            flaw = "SHIPMENT.CUSTOMS_INFO.REQUIRED"
        service = "PriorityMailInternational" if is_abroad else "Priority"
        is_served = to["country"] != "AQ" and sent["parcel"]["weight"] <= _HEAVIEST_OZ
        shipment: Json = {
            "id": f"shp_{secrets.token_hex(16)}",
            "object": "Shipment",
            "reference": sent.get("reference"),
            "postage_label": None,
            "tracking_code": None,
            "_service": service if is_served else None,
            "_flaw": flaw,
        }
        self.last_booked = sent
        self._shipments[shipment["id"]] = shipment
        return self._rate(shipment)

    def _rate(self, shipment: Json) -> Json:
        if shipment["postage_label"]:
            raise _error(422, "SHIPMENT.POSTAGE.EXISTS")
        if why := self._why_no_rates(shipment):  # the request succeeds all the same
            note = {"carrier": "USPS", "type": "rate_error", "message": why}
            shipment.update(rates=[], messages=[note])
        else:
            rates = [_rate(shipment["_service"], *account) for account in enumerate(self.prices)]
            shipment.update(rates=rates, messages=[])
        return shipment

    def _why_no_rates(self, shipment: Json) -> str | None:
        if self.is_carrier_down:
            return _TIMED_OUT
        if self.is_login_refused:
            return _LOGIN_REFUSED
        return self.rate_error if shipment["_service"] else "No service for this parcel"

    def _buy(self, shipment: Json, params: Json) -> Json:
        if shipment["postage_label"]:
            raise _error(422, "SHIPMENT.POSTAGE.EXISTS")
        rates = {rate["id"]: rate for rate in shipment["rates"]}
        if not (rate := rates.get(params.get("rate", {}).get("id"))):
            raise _error(422, "SHIPMENT.MISSING_RATE")
        if not self.has_funds:
            raise _error(402, "PAYMENT_REQUIRED")
        if self.is_carrier_down:
            raise _error(422, "SHIPMENT.POSTAGE.NO_RESPONSE")
        if self.is_login_refused:
            raise _error(422, "SHIPMENT.POSTAGE.FAILURE", message=_LOGIN_REFUSED)
        if shipment["_flaw"] or shipment["reference"] in self.refused_labels:
            raise _error(422, shipment["_flaw"] or "SHIPMENT.POSTAGE.FAILURE")
        self.last_bought = shipment["selected_rate"] = rate
        shipment["tracking_code"] = f"94{secrets.randbelow(10**20):020d}"
        shipment["postage_label"] = {
            "id": f"pl_{secrets.token_hex(16)}",
            "object": "PostageLabel",
            "label_url": label_url(shipment["tracking_code"]),
        }
        self._ledger[shipment["reference"]].labels.append(shipment["tracking_code"])
        return shipment


def label_url(tracking_code: str) -> str:
    return f"https://easypost.invalid/postage_label/{tracking_code}.png"


def _rate(service: str, account: int, price: str) -> Json:
    return {
        "id": f"rate_{secrets.token_hex(16)}",
        "object": "Rate",
        "carrier": "USPS",
        "carrier_account_id": f"ca_{account:032x}",
        "service": service,
        "rate": price,
        "currency": "USD",
    }


def _verification_error(code: str, street: str) -> ApiError:
    """The verifier's own codes, which start with `E.`, come nested in a general one."""
    if not code.startswith("E."):
        return _error(422, code)
    why = {"code": code, "field": "address", "message": f"{street} was not verified"}
    message = "Unable to verify address."
    return ApiError(422, code="ADDRESS.VERIFY.FAILURE", message=message, errors=[why])


def _require(sent: Json, *fields: str) -> None:
    for name in fields:
        if not sent.get(name):
            raise _error(422, "PARAMETER.REQUIRED", name)


def _error(status: int, code: str, field: str | None = None, message: str = "Refused") -> ApiError:
    errors = [{"field": field, "message": message}] if field else []
    return ApiError(status, code=code, message=message, errors=errors)
