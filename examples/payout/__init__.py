"""Reserve the money, wait for a person's approval, and make a transfer that cannot be recalled."""

from typing import Annotated

from pydantic import Field

from saga_runtime import CallContext, Fact, Pivot, Plan, Refusal, Secret, Step, Transaction, Undo

DAY_S = 24 * 60 * 60


class PayoutRequested(Fact):
    account: str
    iban: Secret
    amount_minor: Annotated[int, Field(gt=0, le=10**12)]


class FundsReserved(Fact): ...


class FundsReleased(Undo): ...


class PayoutApproved(Fact):
    approver: str


class TransferSent(Fact):
    reference: str


class PayoutBooked(Fact): ...


payout = Plan(
    "payout",
    PayoutRequested,
    Step("ledger", FundsReserved, undo=FundsReleased),
    Step("review", PayoutApproved, undo=None, signal=True, timeout_s=3 * DAY_S),
    Pivot("bank", TransferSent),
    Step("ledger", PayoutBooked),
    examples=[
        PayoutRequested(account="acme", iban="DE02120300000000202051", amount_minor=2500),
        PayoutApproved(approver="dana"),
    ],
)


@payout.performs
async def reserve_funds(request: PayoutRequested, db: Transaction) -> FundsReserved | Refusal:
    is_reserved = await db.fetchval(
        "UPDATE accounts SET reserved_minor = reserved_minor + $2"
        " WHERE account = $1 AND balance_minor - reserved_minor >= $2 RETURNING true",
        request.account,
        request.amount_minor,
    )
    return FundsReserved() if is_reserved else Refusal("insufficient funds")


@payout.performs
async def release_funds(request: PayoutRequested, db: Transaction) -> FundsReleased:
    await db.execute(
        "UPDATE accounts SET reserved_minor = reserved_minor - $2 WHERE account = $1",
        request.account,
        request.amount_minor,
    )
    return FundsReleased()


@payout.performs
async def send_transfer(request: PayoutRequested, call: CallContext) -> TransferSent | Refusal:
    """Stands in for a bank. Give a real one `call.key` as its idempotency key."""
    if request.iban == "closed":
        return Refusal("the account is closed")
    return TransferSent(reference=f"transfer-{request.saga_id}")


@payout.performs
async def book_payout(
    request: PayoutRequested, sent: TransferSent, db: Transaction
) -> PayoutBooked:
    await db.execute(
        "UPDATE accounts SET balance_minor = balance_minor - $2,"
        " reserved_minor = reserved_minor - $2 WHERE account = $1",
        request.account,
        request.amount_minor,
    )
    await db.execute(
        "INSERT INTO payouts (reference, account, amount_minor) VALUES ($1, $2, $3)",
        sent.reference,
        request.account,
        request.amount_minor,
    )
    return PayoutBooked()
