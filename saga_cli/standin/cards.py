"""Stripe's PaymentMethods: what each one does, and whether it can be used again."""

from saga_cli.standin.exchange import ApiError
from saga_cli.standin.stripe_params import invalid

_TEST_TOKENS = ("pm_card_", "pm_capture_", "pm_refund_")
_SAVED = "pm_saved_"
_ALREADY_USED = (
    "The provided PaymentMethod was previously used with a PaymentIntent without Customer"
    " attachment. It may not be used again."
)


def single_use_card(name: str, like: str = "pm_card_visa") -> str:
    """An id such as Stripe.js gives out, for a card that acts like that test token."""
    return f"pm_{name}__{like}"


def saved_card(customer: str, like: str = "pm_card_visa") -> str:
    """The id of a card that is attached to that Customer, whose own id starts with `cus_`."""
    return f"{_SAVED}{customer}__{like}"


def require_owner(payment_method: str, customer: str | None) -> None:
    if payment_method.startswith(_SAVED):
        if not customer:
            raise invalid("parameter_missing", "source")
        if payment_method != saved_card(customer, token_of(payment_method)):
            raise invalid(None, "payment_method")


def token_of(payment_method: str) -> str:
    """The test token that it acts like."""
    return payment_method.rpartition("__")[2]


class Cards:
    """A confirmation uses a card up, whatever its result, unless it is saved or a test token."""

    def __init__(self) -> None:
        self._used_by: dict[str, str] = {}

    def require_usable(self, payment_method: str, intent_id: str | None = None) -> None:
        if self._used_by.get(payment_method, intent_id) != intent_id:
            # Stripe gives this error no code.
            raise ApiError(400, type="invalid_request_error", message=_ALREADY_USED)

    def use(self, payment_method: str, intent_id: str) -> None:
        self.require_usable(payment_method, intent_id)
        if not payment_method.startswith((_SAVED, *_TEST_TOKENS)):
            self._used_by[payment_method] = intent_id
