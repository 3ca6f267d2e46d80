"""Two plans that share a service. A sale's `trick` makes its SQL handler misbehave."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import asyncpg
from pydantic import Field

from saga_runtime import (
    CallContext,
    Counters,
    Fact,
    Pivot,
    Plan,
    Refusal,
    Secret,
    Step,
    Transaction,
    Undo,
)


class SaleAsked(Fact):
    account: str = "main"
    trick: str = ""
    area: str = "stalls"
    card: Secret = "tok_secret"
    pin: Annotated[Secret, Field(pattern=r"^\d{4}$")] | None = None
    weight: float = 1


class Debited(Fact):
    seqscan: str


class Credited(Undo):
    memo: str = ""


class Journaled(Fact): ...


class Seated(Fact): ...


class GiftAsked(Fact):
    card: Secret
    down_until_file: str = ""


class GiftNoted(Fact):
    key: str


class GiftSigned(Fact):
    signer: str
    signature: Secret


sale = Plan(
    "sale",
    SaleAsked,
    Step("ledger", Debited, undo=Credited),
    Step("ledger", Journaled, undo=None),
    Pivot("seats", Seated),
    examples=[SaleAsked()],
)
gift = Plan(
    "gift",
    GiftAsked,
    Step("ledger", GiftNoted, undo=None),
    Pivot("seats", GiftSigned, signal=True),
    examples=[GiftAsked(card="tok")],
)


@sale.performs
async def debit(asked: SaleAsked, db: Transaction) -> Debited | Refusal:
    await db.execute("INSERT INTO entries VALUES ($1, 'debit')", asked.saga_id)
    try:
        await db.execute("UPDATE accounts SET debits = debits + 1 WHERE name = $1", asked.account)
    except asyncpg.PostgresError:
        return Refusal("a careless handler takes any error for a no")
    match asked.trick:
        case "refuse":
            return Refusal("no funds")
        case "raise":
            raise ValueError("a bug")
        case "flaky" if await db.fetchval("SELECT nextval('tries')") < 3:
            raise ValueError("a hiccup")
        case "swallow" | "swallow and refuse":
            with suppress(asyncpg.PostgresError):
                await db.execute("SELECT 1 / 0")
            if asked.trick == "swallow and refuse":
                return Refusal("it cannot be divided")
        case "nest":
            with suppress(asyncpg.PostgresError):
                async with db.transaction():
                    await db.execute("INSERT INTO entries VALUES ($1, 'nested')", asked.saga_id)
                    await db.execute("SELECT 1 / 0")
        case "COMMIT" | "ROLLBACK":
            with suppress(asyncpg.PostgresError):
                await db.execute(asked.trick)
            await db.execute("INSERT INTO entries VALUES ($1, 'outside')", asked.saga_id)
        case "slow":
            await db.execute("SELECT pg_sleep(0.6)")
            await asyncio.sleep(0.6)
        case "slow statement":
            await db.execute("SELECT pg_sleep(1.2)")
    swallowed = asked.trick == "swallow"
    return Debited(seqscan="" if swallowed else await db.fetchval("SHOW enable_seqscan"))


@sale.performs
async def credit(asked: SaleAsked, db: Transaction) -> Credited | Refusal:
    await db.execute("INSERT INTO entries VALUES ($1, 'credit')", asked.saga_id)
    return Refusal("frozen") if asked.trick == "refuse the undo" else Credited()


@sale.performs
async def journal(asked: SaleAsked, db: Transaction) -> Journaled | Refusal:
    await db.execute("INSERT INTO entries VALUES ($1, 'journal')", asked.saga_id)
    if asked.trick == "raise later":
        raise ValueError("a later bug")
    return Refusal("closed") if asked.trick == "refuse later" else Journaled()


@sale.performs
def seat(asked: SaleAsked, seats: Counters) -> Seated | Refusal:
    if not seats.available(asked.area):
        return Refusal("full")
    seats.take({asked.area: 1})
    return Seated()


@gift.performs
async def note(asked: GiftAsked, call: CallContext) -> GiftNoted:
    if asked.down_until_file and not await asyncio.to_thread(Path(asked.down_until_file).exists):
        raise ConnectionError("the provider is down")
    return GiftNoted(key=call.key)
