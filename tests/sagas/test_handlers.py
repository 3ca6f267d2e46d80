"""`Transaction` and `Counters` handlers, on two replicas."""

import asyncio
from collections import Counter

from saga_runtime.postgres.database import Database
from tests.support.orders import unique
from tests.support.system import until


async def sell(bank, wait_s=40, **fields):
    body, prefer = {"saga_id": unique("sale"), **fields}, {"Prefer": f"wait={wait_s}"}
    reply = await bank.client.request("sale", "POST", "/sagas/sale", body, prefer)
    assert reply.status == 202, reply.detail
    return reply.json


async def ending(bank, sale):
    path = f"/sagas/sale/{sale['saga_id']}"
    return (await bank.client.request("sale", "GET", path, None, {"Prefer": "wait=40"})).json


async def entries(bank, *sales):
    sql = "SELECT kind FROM entries WHERE saga_id = ANY($1)"
    return Counter(row[0] for row in await bank.sql("ledger", sql, [s["saga_id"] for s in sales]))


async def causes(bank, table, *sales):
    sql = f"SELECT cause FROM {table} WHERE order_id = ANY($1) ORDER BY id"
    return [row[0] for row in await bank.sql("ledger", sql, [sale["saga_id"] for sale in sales])]


async def test_a_refusal_rolls_back_only_its_own_handlers_writes(bank):
    tricks = "", "nest", "refuse", "swallow and refuse", "refuse later"
    done, nested, refused, swallowed, later = await asyncio.gather(
        *(sell(bank, trick=trick) for trick in tricks)
    )
    assert done["saga"] == nested["saga"] == "COMPLETED"
    assert done["facts"]["Debited"] == {"seqscan": "on"}
    assert await entries(bank, done, nested) == {"debit": 2, "journal": 2}
    assert (refused["reason"], swallowed["reason"]) == ("no funds", "it cannot be divided")
    assert await entries(bank, refused, swallowed) == {}
    assert later["compensations_run"] == ["credited"]
    assert await entries(bank, later) == {"debit": 1, "credit": 1}


async def test_a_failing_handler_is_retried_then_parked_and_spoils_no_other(bank):
    expected = {
        "raise": "a bug",
        "raise later": "a later bug",
        "swallow": "went on after an SQL error (DivisionByZeroError",
        "COMMIT": "must not commit",
        "ROLLBACK": "must not commit",
    }
    tricks = [*(each for trick in expected for each in ["", "", "", trick]), "flaky"]
    sales = await asyncio.gather(*(sell(bank, 0, trick=trick) for trick in tricks))
    good = [sale for sale, trick in zip(sales, tricks, strict=True) if trick not in expected]
    assert {(await ending(bank, sale))["saga"] for sale in good} == {"COMPLETED"}
    for trick, cause in expected.items():
        bad = sales[tricks.index(trick)]
        assert cause in (await until(lambda bad=bad: causes(bank, "parked_events", bad)))[0]
    assert await entries(bank, *sales) == {"debit": len(good), "journal": len(good)}
    assert not await causes(bank, "parked_events", *good)


async def test_a_handler_that_waits_for_a_lock_is_deferred_while_others_go_on(bank):
    async with Database(bank.env, "ledger").session() as holder, holder.transaction():
        await holder.execute("SELECT FROM accounts WHERE name = 'locked' FOR UPDATE")
        waiting = await asyncio.gather(*(sell(bank, 0, account="locked") for _ in range(50)))

        async def all_are_deferred():
            return len(await causes(bank, "deferred_events", *waiting)) == len(waiting)

        await until(all_are_deferred)
        assert (await sell(bank))["saga"] == "COMPLETED"
        assert "waits for a lock" in (await causes(bank, "deferred_events", *waiting))[0]
    assert {(await ending(bank, sale))["saga"] for sale in waiting} == {"COMPLETED"}
    assert await entries(bank, *waiting) == {"debit": 50, "journal": 50}


async def test_a_slow_handler_gets_more_time_out_of_the_way(bank):
    sales = await asyncio.gather(sell(bank, trick="slow"), sell(bank, trick="slow statement"))
    assert [sale["saga"] for sale in sales] == ["COMPLETED"] * 2
    assert await entries(bank, *sales) == {"debit": 2, "journal": 2}


async def test_two_replicas_write_one_hot_row_exactly_once_through_lost_connections(bank):
    selling = asyncio.gather(*(sell(bank, account="hot") for _ in range(300)))
    debits = "SELECT debits FROM accounts WHERE name = 'hot' AND debits > 0"
    await until(lambda: bank.sql("ledger", debits))
    await bank.sql(
        "ledger",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = current_database() AND usename = user AND pid <> pg_backend_pid()",
    )
    sales = await selling
    assert {sale["saga"] for sale in sales} == {"COMPLETED"}
    assert (await bank.sql("ledger", debits))[0][0] == 300
    assert await entries(bank, *sales) == {"debit": 300, "journal": 300}


async def test_counters_are_read_on_demand_and_never_overdrawn(bank):
    sales = await asyncio.gather(*(sell(bank, area="box") for _ in range(20)))
    assert Counter(sale["reason"] for sale in sales) == {None: 5, "full": 15}
    held = await bank.sql("seats", "SELECT held FROM saga_counters WHERE name = 'box'")
    assert held[0][0] == 5
    assert (await sell(bank, area="no such area"))["reason"] == "full"
