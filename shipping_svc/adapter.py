"""Every name that a carrier of your own needs: see docs/how-to/own-provider.md."""

from events import Address, Line
from saga_runtime.decision import CallContext
from saga_runtime.settings import Environment, setting
from shipping_svc.calls import Booked, BookingRefused, LabelBought, LabelRefused, Released
from shipping_svc.carrier import Carrier
from shipping_svc.conformance import CarrierConformance
from shipping_svc.state import Shipment

__all__ = [
    "Address",
    "Booked",
    "BookingRefused",
    "CallContext",
    "Carrier",
    "CarrierConformance",
    "Environment",
    "LabelBought",
    "LabelRefused",
    "Line",
    "Released",
    "Shipment",
    "setting",
]
