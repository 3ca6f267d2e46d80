"""The real providers that the payment and shipping databases can belong to."""

from payment_svc import state as payment
from saga_ops.deployment.providers import ProviderKind
from shipping_svc import state as shipment

PROVIDERS = {
    "payment": ProviderKind(
        "stripe",
        {"test": ("sk_test_", "rk_test_"), "live": ("sk_live_", "rk_live_")},
        "payments",
        payment.UNDONE | {payment.Status.CHARGED},
    ),
    "shipping": ProviderKind(
        "easypost",
        {"test": ("EZTK",), "live": ("EZAK",)},
        "shipments",
        shipment.UNDONE | {shipment.Status.DISPATCHED},
    ),
}
