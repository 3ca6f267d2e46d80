"""PaymentIntents and refunds as Stripe documents them, with the sandbox's tokens and limit."""

import secrets
from collections import defaultdict
from functools import partial

from saga_cli.standin.cards import Cards, require_owner, token_of
from saga_cli.standin.exchange import ApiError, Json, Operation
from saga_cli.standin.ledger import Ledger
from saga_cli.standin.stripe_objects import Collection
from saga_cli.standin.stripe_params import check_params, checked_amount, invalid

_FRAUD_LIMIT = 100_000
_NEEDS_3DS = ("pm_card_threeDSecure2Required", "pm_card_authenticationRequired")
_ERRORS = {
    401: {"type": "invalid_request_error", "message": "Invalid API Key provided"},
    409: {"type": "idempotency_error", "code": "idempotency_key_in_use"},
    429: {"type": "invalid_request_error", "code": "rate_limit"},
    500: {"type": "api_error", "message": "Something went wrong on our end"},
}


class Stripe:
    replays = True

    def __init__(self, ledger: Ledger) -> None:
        self.slow_refunds: set[str] = set()  # orders whose refunds stay pending until settled
        self._ledger = ledger
        self._cards = Cards()
        self._confirmed: set[str] = set()
        self._challenged: list[Json] = []
        self._intents = Collection("pi", "payment_intent")
        self._refunds = Collection("re", "refund")
        self._disputes = Collection("du", "dispute")
        self._dispute_of: dict[str, Json] = {}
        self._intents_of = defaultdict[str, list[Json]](list)
        self._refunds_of = defaultdict[str, list[Json]](list)

    def intents(self, order_id: str) -> list[Json]:
        return self._intents_of[order_id]

    def refunds(self, order_id: str) -> list[Json]:
        return [r for intent in self.intents(order_id) for r in self._refunds_of[intent["id"]]]

    def challenges(self) -> list[str]:
        """The client secret of each intent that waits for 3-D Secure."""
        self._challenged = [i for i in self._challenged if i["status"] == "requires_action"]
        return [intent["client_secret"] for intent in self._challenged]

    def abandoned_too_late(self, order_id: str) -> int:
        """How many intents were given up for a 500 just as their confirmation went through."""
        abandoned = (i for i in self.intents(order_id) if i["cancellation_reason"] == "abandoned")
        return sum(intent["id"] in self._confirmed for intent in abandoned)

    def authenticate(self, client_secret: str, passes: bool = True) -> None:
        """The customer answers the 3-D Secure challenge."""
        intent = self._intents[client_secret.partition("_secret_")[0]]
        _require(intent, "requires_action")
        if passes:
            self._hold(intent)
        else:
            _decline(intent, code="payment_intent_authentication_failure")

    def expire_hold(self, order_id: str) -> None:
        self._cancel(self.intents(order_id)[-1], "automatic")

    def settle_refund(self, order_id: str, succeeds: bool) -> None:
        """Ends the order's latest refund. Even one that has succeeded can still fail."""
        refund = self.refunds(order_id)[-1]
        if succeeds:
            refund["status"] = "succeeded"
        else:
            refund.update(status="failed", failure_reason="expired_or_canceled_card")
        self._enter_refunds(order_id)

    def open_dispute(self, order_id: str) -> None:
        """The cardholder's bank takes back what is left of the order's charge."""
        intent = self.intents(order_id)[-1]
        _require(intent, "succeeded")
        dispute = self._dispute_of[intent["id"]] = self._disputes.add(
            amount=self._unrefunded(intent),
            currency=intent["currency"],
            payment_intent=intent["id"],
            reason="fraudulent",
            status="needs_response",
        )
        self._ledger[order_id].chargebacks.append(dispute["amount"])

    def close_dispute(self, order_id: str, is_won: bool) -> None:
        dispute = self._dispute_of[self.intents(order_id)[-1]["id"]]
        dispute["status"] = "won" if is_won else "lost"
        if is_won:
            self._ledger[order_id].chargebacks.remove(dispute["amount"])

    def error(self, status: int) -> ApiError:
        return ApiError(status, **_ERRORS[status])

    def route(self, method: str, path: list[str], params: Json, key: str | None) -> Operation:
        match method, path:
            case "POST", ["payment_intents"]:
                name, order_id = "create", params.get("metadata[order_id]", "")
                act = partial(self._create, params)
            case "POST", ["payment_intents", intent_id, "cancel" as name]:
                order_id = _order_of(intent := self._intents[intent_id])
                act = partial(self._cancel, intent, params.get("cancellation_reason"))
            case "POST", ["payment_intents", intent_id, "confirm" as name]:
                order_id = _order_of(intent := self._intents[intent_id])
                act = partial(self._confirm, intent, params.get("off_session") == "true")
            case "POST", ["payment_intents", intent_id, "capture" as name]:
                order_id = _order_of(intent := self._intents[intent_id])
                act = partial(self._capture, intent)
            case "POST", ["refunds"]:
                intent = self._intents[params.get("payment_intent", "")]
                name, order_id = "refund", _order_of(intent)
                act = partial(self._refund, intent, params)
            case "GET", ["payment_intents", intent_id]:
                intent = self._intents[intent_id]
                return Operation("retrieve", _order_of(intent), lambda: intent)
            case "GET", ["payment_intents"]:
                return Operation("list", None, partial(self._intents.page, params))
            case "GET", ["refunds"] if "payment_intent" in params:
                intent = self._intents[params["payment_intent"]]
                act = partial(self._refunds.page, params, self._refunds_of[intent["id"]])
                return Operation("refunds", _order_of(intent), act)
            case "GET", ["refunds"]:
                return Operation("refunds", None, partial(self._refunds.page, params))
            case "GET", ["disputes"]:
                return Operation("disputes", None, partial(self._disputes.page, params))
            case _:
                raise ApiError(404, type="invalid_request_error", message="Unrecognized URL")
        check_params(name, params)
        return Operation(name, order_id, act, key)

    def _create(self, params: Json) -> Json:
        self._cards.require_usable(params.get("payment_method", ""))
        require_owner(params.get("payment_method", ""), params.get("customer"))
        intent = self._intents.add(
            amount=int(params["amount"]),
            amount_received=0,
            currency=params["currency"],
            customer=params.get("customer"),
            capture_method=params.get("capture_method", "automatic_async"),
            payment_method=(method := params.get("payment_method")),
            status="requires_confirmation" if method else "requires_payment_method",
            metadata=_metadata(params),
            last_payment_error=None,
            cancellation_reason=None,
        )
        intent["client_secret"] = f"{intent['id']}_secret_{secrets.token_hex(8)}"
        self._intents_of[_order_of(intent)].append(intent)
        return intent

    def _confirm(self, intent: Json, is_off_session: bool) -> Json:
        _require(intent, "requires_confirmation", "requires_action")
        self._cards.use(intent["payment_method"], intent["id"])
        self._confirmed.add(intent["id"])
        token = token_of(intent["payment_method"])
        if intent["amount"] > _FRAUD_LIMIT or token == "pm_card_declined":
            why = "fraudulent" if intent["amount"] > _FRAUD_LIMIT else "generic_decline"
            raise _decline(intent, code="card_declined", decline_code=why)
        if token in _NEEDS_3DS and is_off_session:
            why = "authentication_required"
            raise _decline(intent, code=why, decline_code=why)
        if token in _NEEDS_3DS:
            intent["status"] = "requires_action"
            self._challenged.append(intent)
        else:
            self._hold(intent)
        return intent

    def _hold(self, intent: Json) -> None:
        account = self._ledger[_order_of(intent)]
        account.currency = intent["currency"].upper()
        account.authorizations.append(intent["amount"])
        intent["status"] = "requires_capture"
        if intent["capture_method"] != "manual":
            self._capture(intent)

    def _capture(self, intent: Json) -> Json:
        _require(intent, "requires_capture")
        if token_of(intent["payment_method"]) == "pm_capture_fails":
            raise ApiError(402, type="card_error", code="card_declined")
        self._ledger[_order_of(intent)].captures.append(intent["amount"])
        intent.update(status="succeeded", amount_received=intent["amount"])
        return intent

    def _cancel(self, intent: Json, reason: str | None) -> Json:
        if not intent["status"].startswith("requires_"):
            raise invalid("payment_intent_unexpected_state")
        if intent["status"] == "requires_capture":
            self._ledger[_order_of(intent)].voids.append(intent["amount"])
        intent.update(status="canceled", cancellation_reason=reason)
        return intent

    def _refund(self, intent: Json, params: Json) -> Json:
        _require(intent, "succeeded")
        if (dispute := self._dispute_of.get(intent["id"])) and dispute["status"] != "won":
            raise invalid("charge_disputed")
        if not (left := self._unrefunded(intent)):
            raise invalid("charge_already_refunded")
        if (amount := checked_amount(params.get("amount", str(left)), intent["currency"])) > left:
            raise invalid("amount_too_large", "amount")
        if token_of(intent["payment_method"]) == "pm_refund_fails":
            raise invalid("charge_not_refundable")
        order_id = _order_of(intent)
        refund = self._refunds.add(
            amount=amount,
            payment_intent=intent["id"],
            status="pending" if order_id in self.slow_refunds else "succeeded",
            metadata=_metadata(params),
        )
        self._refunds_of[intent["id"]].append(refund)
        self._enter_refunds(order_id)
        return refund

    def _unrefunded(self, intent: Json) -> int:
        refunds = self._refunds_of[intent["id"]]
        return int(intent["amount"] - sum(r["amount"] for r in refunds if r["status"] != "failed"))

    def _enter_refunds(self, order_id: str) -> None:
        account = self._ledger[order_id]
        paid = [refund for refund in self.refunds(order_id) if refund["status"] == "succeeded"]
        account.refunds, account.refunds_by_id = [refund["amount"] for refund in paid], {}
        for refund in paid:
            if refund_id := refund["metadata"].get("refund_id"):
                account.refunds_by_id.setdefault(refund_id, []).append(refund["amount"])


def _require(intent: Json, *statuses: str) -> None:
    if intent["status"] not in statuses:
        raise invalid("payment_intent_unexpected_state")


def _decline(intent: Json, **why: str) -> ApiError:
    error = {"type": "card_error", **why}
    intent.update(status="requires_payment_method", payment_method=None, last_payment_error=error)
    return ApiError(402, **error)


def _order_of(intent: Json) -> str:
    return str(intent["metadata"].get("order_id", ""))


def _metadata(params: Json) -> Json:
    return {name[9:-1]: value for name, value in params.items() if name.startswith("metadata[")}
