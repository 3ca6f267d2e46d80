"""The parameters that Stripe requires, and the amounts that it takes."""

from saga_cli.standin.exchange import ApiError, Json

_KNOWN = {
    "create": {
        "amount",
        "automatic_payment_methods",
        "capture_method",
        "currency",
        "customer",
        "payment_method",
    },
    "confirm": {"off_session", "use_stripe_sdk"},
    "capture": set(),
    "cancel": {"cancellation_reason"},
    "refund": {"amount", "payment_intent"},
}
_MINIMUM = {"gbp": 30}
_MAXIMUM = 99_999_999
_LONGEST_METADATA = 500
_IN_STEPS_OF = {"isk": 100, "ugx": 100} | dict.fromkeys(["bhd", "jod", "kwd", "omr", "tnd"], 10)


def invalid(code: str | None, param: str | None = None) -> ApiError:
    return ApiError(400, type="invalid_request_error", code=code, param=param)


def check_params(operation: str, params: Json) -> None:
    for name in params:
        if (root := name.partition("[")[0]) != "metadata" and root not in _KNOWN[operation]:
            raise invalid("parameter_unknown", name)
        if root == "metadata" and len(params[name]) > _LONGEST_METADATA:
            raise invalid(None, name)
    if operation == "create":
        _check_intent(params)


def checked_amount(amount: str, currency: str) -> int:
    if not amount.isdecimal() or not int(amount) or int(amount) % _IN_STEPS_OF.get(currency, 1):
        raise invalid("parameter_invalid_integer", "amount")
    return int(amount)


def _check_intent(params: Json) -> None:
    for name in ("amount", "currency"):
        if not params.get(name):
            raise invalid("parameter_missing", name)
    amount, currency = params["amount"], params["currency"]
    if not (len(currency) == 3 and currency.islower()):
        raise invalid("parameter_invalid_string", "currency")
    if checked_amount(amount, currency) < _MINIMUM.get(currency, 50):
        raise invalid("amount_too_small", "amount")
    if int(amount) > _MAXIMUM:
        raise invalid("amount_too_large", "amount")
    if not params.get("payment_method", "pm_").startswith("pm_"):
        raise invalid("resource_missing", "payment_method")
    if not params.get("customer", "cus_").startswith("cus_"):
        raise invalid("resource_missing", "customer")
