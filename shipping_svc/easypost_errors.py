"""Sorts EasyPost's bad news into refusals, which are about the parcel, and outages, which pass."""

import re
from typing import Any

from easypost.errors.api.api_error import ApiError
from easypost.errors.general.easypost_error import EasyPostError

from saga_runtime.errors import OutageError
from saga_runtime.providers.settings import codes

# Codes with these endings come as a 4xx, though nobody has judged the parcel or its address.
_PASSING = (
    "TIMED_OUT",
    "NO_RESPONSE",
    "IN_PROGRESS",
    "RATES.UNAVAILABLE",
    "ACCESS_TOKEN.GENERATION_FAILED",
    "VERIFY.UNAVAILABLE",
    "VERIFY.UPSTREAM_UNAVAILABLE",
    "E.ENGINE.UNAVAILABLE",
    "E.QUERY.UNANSWERABLE",
    "E.TIME_ZONE.UNAVAILABLE",
)
# EasyPost has no codes for a carrier's own troubles, and only passes on the carrier's words.
_PURCHASE_FAILED = ("SHIPMENT.POSTAGE.FAILURE", "SHIPMENT.PURCHASE.FAILURE")
_LOGIN_REFUSED = re.compile(
    r"access (license|key|token|denied)|authenticat|unauthori[sz]ed|authori[sz]ation fail"
    r"|credential|password|\blog ?in\b|\buser ?id\b|api key|oauth|locked out",
    re.IGNORECASE,
)
_CARRIER_IS_DOWN = re.compile(
    r"timed? ?out|temporar|try again|not respond|no response|too many requests|rate limit"
    r"|internal (server )?error|bad gateway|(system|server) is (\w+ )?unavailable"
    r"|service unavailable\W*$",  # "... for this address" would be a refusal
    re.IGNORECASE,
)
_CHECK_LOGIN = "refused the shop's login: check its carrier account at EasyPost"


class RefusedError(Exception):
    """EasyPost understood the request, and did not do it."""


class UnpaidError(OutageError):
    """The account has no funds, which is no fault of the order's."""


def classify(error: EasyPostError) -> RefusedError | OutageError:
    if not isinstance(error, ApiError) or not (status := error.http_status):
        return OutageError(f"EasyPost gave no answer: {type(error).__name__}")
    listed: list[object] = [*error.errors] if isinstance(error.errors, list) else []
    details = [detail for detail in listed if isinstance(detail, dict)]
    # The outer code only says that verification failed. The nested ones say why.
    every_code = [error.code, *(detail.get("code") for detail in details)]
    what = codes(*every_code, *(detail.get("field") for detail in details))
    cause = f"EasyPost answered {status} ({what})"
    if status == 402:
        return UnpaidError(f"{cause}: the account needs funds")
    if status in (401, 403):
        return OutageError(f"{cause}: check SAGA_EASYPOST_API_KEY")
    if error.code in _PURCHASE_FAILED and _LOGIN_REFUSED.search(error.message):
        return OutageError(f"{cause}: the carrier {_CHECK_LOGIN}")
    is_passing = any(str(code).endswith(_PASSING) for code in every_code)
    if status in (400, 422) and error.code and not is_passing:
        return RefusedError(what)
    return OutageError(cause)


def outage_in(rate_error: dict[str, Any]) -> OutageError | None:
    """A carrier that gives no rates does not fail the request: it leaves one of the `messages`."""
    carrier, words = rate_error["carrier"], str(rate_error.get("message"))
    if _LOGIN_REFUSED.search(words):
        return OutageError(f"{carrier} {_CHECK_LOGIN}")
    if _CARRIER_IS_DOWN.search(words):
        return OutageError(f"{carrier} gave EasyPost no rates in time")
    return None
