"""Describes an order as EasyPost wants it: addresses, parcel and customs declaration."""

import math
from collections import Counter
from decimal import Decimal

import pycountry
from iso4217 import Currency

from events import Address, Line
from saga_runtime.settings import Environment
from shipping_svc.easypost_settings import Customs, Parcel, Sender
from shipping_svc.state import Shipment

Json = dict[str, object]

_CM_PER_INCH = 2.54
_G_PER_OUNCE = 28.349523125
# Mail to the armed forces and the Pacific territories is declared, though its country is US.
_US_STATES_WITH_CUSTOMS = frozenset({"AA", "AE", "AP", "AS", "FM", "GU", "MH", "MP", "PW"})
_MOST_CUSTOMS_ITEMS_FOR_UPS = 100


class UndeclarableError(Exception):
    """The order crosses a border, and the settings do not cover its declaration."""


class Packer:
    def __init__(self, env: Environment, verifies_address: bool) -> None:
        self._sender = Sender.read(env, "easypost_from")
        self._parcel = Parcel.read(env, "easypost_parcel")
        has_customs = any(v for k, v in env.items() if k.startswith("SAGA_EASYPOST_CUSTOMS_"))
        self._customs = Customs.read(env, "easypost_customs") if has_customs else None
        self._verification = {"verify_strict": True} if verifies_address else {}

    def describe(self, shipment: Shipment) -> Json:
        assert shipment.ship_to
        parcel = self._parcel
        described: Json = {
            "reference": shipment.order_id,
            "from_address": self._address(self._sender),
            "to_address": self._address(shipment.ship_to) | self._verification,
            "parcel": {
                "length": _tenths(parcel.length_cm / _CM_PER_INCH),
                "width": _tenths(parcel.width_cm / _CM_PER_INCH),
                "height": _tenths(parcel.height_cm / _CM_PER_INCH),
                "weight": _ounces(parcel.empty_g + sum(map(self._weight_g, shipment.items))),
            },
        }
        if self._crosses_customs(shipment.ship_to):
            described["customs_info"] = self._declaration(shipment)
        return described

    def is_too_long_for_ups(self, shipment: Shipment) -> bool:
        assert shipment.ship_to
        skus = {line.sku for line in shipment.items}
        return len(skus) > _MOST_CUSTOMS_ITEMS_FOR_UPS and self._crosses_customs(shipment.ship_to)

    def _crosses_customs(self, to: Address) -> bool:
        if to.country != self._sender.country:
            return True
        return to.country == "US" and (to.state or "").upper() in _US_STATES_WITH_CUSTOMS

    def _declaration(self, shipment: Shipment) -> Json:
        if not (customs := self._customs):
            raise UndeclarableError("it needs the SAGA_EASYPOST_CUSTOMS_* settings")
        units, value_minor, weight_g = Counter[str](), Counter[str](), Counter[str]()
        for line in shipment.items:
            units[line.sku] += line.quantity
            value_minor[line.sku] += line.quantity * line.unit_price_minor
            weight_g[line.sku] += self._weight_g(line)
        minor_unit = Decimal(1).scaleb(-(Currency(shipment.currency).exponent or 0))
        if (limit := customs.limits.get(shipment.currency)) is None:
            raise UndeclarableError(f"SAGA_EASYPOST_CUSTOMS_LIMITS has no {shipment.currency}")
        if value_minor.total() * minor_unit > limit:
            raise UndeclarableError(f"goods over {limit} {shipment.currency} need an export filing")
        return {
            "contents_type": "merchandise",
            "contents_explanation": customs.description,
            "customs_certify": True,
            "customs_signer": customs.signer,
            "eel_pfc": customs.eel_pfc,
            "non_delivery_option": "return",
            "restriction_type": "none",
            "customs_items": [
                {
                    "description": customs.description,
                    "code": sku,
                    "quantity": quantity,
                    "value": float(max(value_minor[sku], 1) * minor_unit),  # zero is refused
                    "currency": shipment.currency,
                    "weight": max(round(weight_g[sku] / _G_PER_OUNCE, 3), 0.001),
                    "hs_tariff_number": customs.tariff_number,
                    "origin_country": customs.origin_country,
                }
                for sku, quantity in units.items()
            ],
        }

    def _weight_g(self, line: Line) -> int:
        return line.quantity * (line.weight_g or self._parcel.item_g)

    def _address(self, address: Address | Sender) -> Json:
        return {
            "name": address.name,
            "street1": address.line1,
            "street2": address.line2,
            "city": _city_of(address),
            "state": address.state,
            "zip": address.postal_code.strip() or None,
            "country": address.country,
            # Several carriers rate without one, and then refuse the label.
            "phone": address.phone or self._sender.phone,
        }


def _city_of(address: Address | Sender) -> str:
    """Carriers want one even where addresses have none: "Singapore", or an emirate's name."""
    country = getattr(pycountry.countries.get(alpha_2=address.country), "name", address.country)
    return address.city.strip() or (address.state or "").strip() or country


def _ounces(grams: int) -> float:
    return _tenths(grams / _G_PER_OUNCE)


def _tenths(measure: float) -> float:
    """Rounded up, so that postage is never short."""
    return math.ceil(round(measure * 10, 6)) / 10
