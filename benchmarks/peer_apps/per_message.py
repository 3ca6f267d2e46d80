"""The checkout as a choreography written by hand, with one transaction for each message.

It is spared some of the product's work: its services share a database, an outbox and a relay,
and a saga's end is noticed in memory. Messages run concurrently within a partition as well as
across them, which is safe as each event of an order is caused by the one before.
"""

import asyncio
import os
import traceback
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from benchmarks.peer_apps import steps
from benchmarks.peer_apps.database import open_pool
from benchmarks.peer_apps.providers import Order
from benchmarks.peer_apps.serving import after_start, answering

TOPIC = "per-message"
PARTITIONS = 4  # the product's. Each is synced apart, and concurrency does not depend on them.
MESSAGES_AT_ONCE = 2000  # for each partition. At 1, a slow provider holds up all behind it.
RELAY_BATCH = 1000
RELAY_POLL_S = 0.1  # a commit wakes it sooner
OFFSETS_EVERY_S = 1


class Reaction(NamedTuple):
    step: steps.Step
    done: str
    refused: str | None = None


SERVICES = {
    "order": {
        "PaymentCaptured": Reaction(steps.confirm, "OrderConfirmed"),
        "StockReservationFailed": Reaction(steps.cancel, "OrderCancelled"),
        "StockReleased": Reaction(steps.cancel, "OrderCancelled"),
    },
    "inventory": {
        "OrderCreated": Reaction(steps.reserve, "StockReserved", "StockReservationFailed"),
        "OrderConfirmed": Reaction(steps.commit_stock, "StockCommitted"),
        "PaymentDeclined": Reaction(steps.release_stock, "StockReleased"),
        "PaymentVoided": Reaction(steps.release_stock, "StockReleased"),
    },
    "payment": {
        "StockReserved": Reaction(steps.authorize, "PaymentAuthorized", "PaymentDeclined"),
        "CourierBooked": Reaction(steps.capture, "PaymentCaptured", "PaymentCaptureFailed"),
        "CourierUnavailable": Reaction(steps.void, "PaymentVoided"),
        "CourierReleased": Reaction(steps.void, "PaymentVoided"),
    },
    "shipping": {
        "PaymentAuthorized": Reaction(steps.book, "CourierBooked", "CourierUnavailable"),
        "OrderConfirmed": Reaction(steps.dispatch, "ShipmentDispatched"),
        "PaymentCaptureFailed": Reaction(steps.release_courier, "CourierReleased"),
    },
}
LAST_EVENTS = {"StockCommitted", "ShipmentDispatched"}


class Checkout:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[asyncio.Future[Order], set[str]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._committed = asyncio.Event()

    async def start(self) -> None:
        kafka = {"bootstrap_servers": os.environ["PEER_KAFKA"]}
        admin, durable = AIOKafkaAdminClient(**kafka), {"flush.messages": "1"}
        await admin.start()
        await admin.create_topics([NewTopic(TOPIC, PARTITIONS, 1, topic_configs=durable)])
        await admin.close()
        self._pool = await open_pool()
        producer = AIOKafkaProducer(
            **kafka, acks="all", enable_idempotence=True, max_batch_size=2**19
        )
        await producer.start()
        self._spawn(self._relay(producer))
        options = kafka | {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        for service in SERVICES:
            consumer = AIOKafkaConsumer(TOPIC, group_id=f"{TOPIC}.{service}", **options)
            await consumer.start()
            self._spawn(self._consume(service, consumer))

    async def place(self, body: bytes) -> bytes:
        order = steps.priced(orjson.loads(body))
        ended = asyncio.get_running_loop().create_future()
        self._waiting[order["order_id"]] = ended, set(LAST_EVENTS)
        await self._transact("order", Reaction(steps.create, "OrderCreated"), order)
        ending: bytes = orjson.dumps(steps.ending(await ended))
        return ending

    async def _transact(self, service: str, reaction: Reaction, order: Order) -> None:
        order_id, write = order["order_id"], await reaction.step(order)
        if reaction.step is not steps.create:  # only the first event carries these
            order = {name: order[name] for name in order if name not in ("items", "ship_to")}
        async with self._pool.acquire() as connection, connection.transaction():
            log = "INSERT INTO step_log VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
            if not await connection.fetchval(log, order_id, reaction.step.__name__):
                return
            event: str | None = reaction.done
            if not await connection.fetchval(write.sql, *write.arguments):
                event, order["failed_step"] = reaction.refused, service
            publish = "INSERT INTO outbox (order_id, type, payload) VALUES ($1, $2, $3)"
            await connection.execute(publish, order_id, event, orjson.dumps(order))
        self._committed.set()
        if event == "OrderCancelled":
            self._waiting.pop(order_id)[0].set_result(order)

    async def _consume(self, service: str, consumer: Any) -> None:
        unfinished: defaultdict[Any, set[int]] = defaultdict(set)
        read_to: dict[Any, int] = {}
        room: defaultdict[Any, asyncio.Semaphore]
        room = defaultdict(lambda: asyncio.Semaphore(MESSAGES_AT_ONCE))

        async def handle(partition: Any, record: Any, reaction: Reaction) -> None:
            async with room[partition]:
                await self._transact(service, reaction, orjson.loads(record.value))
            unfinished[partition].remove(record.offset)

        async def commit_offsets() -> None:
            while True:
                await asyncio.sleep(OFFSETS_EVERY_S)
                if safe := {p: min(unfinished[p], default=end) for p, end in read_to.items()}:
                    await consumer.commit(safe)

        self._spawn(commit_offsets())
        while True:
            for partition, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    event = record.headers[0][1].decode()
                    if reaction := SERVICES[service].get(event):
                        unfinished[partition].add(record.offset)
                        self._spawn(handle(partition, record, reaction))
                    elif service == "order" and event in LAST_EVENTS:
                        self._notice(record.key.decode(), event)
                read_to[partition] = records[-1].offset + 1

    def _notice(self, order_id: str, event: str) -> None:
        ended, awaited = self._waiting[order_id]
        awaited.remove(event)
        if not awaited:
            del self._waiting[order_id]
            ended.set_result({"order_id": order_id})

    async def _relay(self, producer: Any) -> None:
        async with (await open_pool(size=1)).acquire() as connection:
            await connection.execute("SET synchronous_commit = off")  # at worst, a duplicate
            while True:
                self._committed.clear()
                unsent = "SELECT * FROM outbox ORDER BY id LIMIT $1"
                if rows := await connection.fetch(unsent, RELAY_BATCH):
                    deliveries = [
                        await producer.send(
                            TOPIC, payload, key.encode(), headers=[("type", event.encode())]
                        )
                        for _, key, event, payload in rows
                    ]
                    await asyncio.gather(*deliveries)
                    sent = [row["id"] for row in rows]
                    await connection.execute("DELETE FROM outbox WHERE id = ANY($1)", sent)
                if len(rows) < RELAY_BATCH:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(RELAY_POLL_S):
                            await self._committed.wait()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            traceback.print_exception(error)
            os._exit(1)


checkout = Checkout()
app = after_start(checkout.start, answering(checkout.place))
