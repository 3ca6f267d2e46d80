"""Whatever is on the topic, each bad record is parked once, and no good one is lost or blocked."""

import json
import struct
from datetime import UTC, datetime

import pytest
from aiokafka import codec
from aiokafka.record.default_records import DefaultRecordBase as Layout
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from hypothesis import given
from hypothesis import strategies as st

from saga_runtime.envelope import TYPE, Envelope
from saga_runtime.kafka.clients import partition_for
from saga_runtime.kafka.records import _salvage
from tests.support.orders import ADDRESS, body, created
from tests.support.system import until
from tests.support.traffic import STOCK, metric, parked, run_patched

CODECS = [bytes, codec.gzip_encode, codec.snappy_encode, codec.lz4_encode, codec.zstd_encode]
GZIP = 1
BLOBS = st.none() | st.binary(max_size=300)
PLACEHOLDER, NOT_UTF_8 = "<binary>", b"\xff\xfe\x00\x80name"
UNPRINTABLE_ANSWERS = r"""
from payment_svc.calls import Declined
from payment_svc.sandbox import SandboxGateway
async def authorize(self, payment, *_):
    if payment.payment_method == "pm_card_declined":
        return Declined("no\x00\ud800")
    raise OSError("down\x00\ud800")
SandboxGateway.authorize = authorize
"""
# A release that needs a field which not every publisher sends.
DEMANDS_A_FIELD = """
from pydantic.fields import FieldInfo
from events import OrderCreated
OrderCreated.model_fields["attempt"] = FieldInfo(annotation=int)
OrderCreated.model_rebuild(force=True)
"""


def record(sku, *extra_headers, **changes):
    """An OrderCreated, with `changes` to its JSON. `...` removes a field."""
    wrapped = Envelope.of(created(body(sku)), "test")
    fields = {k: v for k, v in (json.loads(wrapped.payload) | changes).items() if v is not ...}
    headers = [*wrapped.headers(datetime.now(UTC)), *extra_headers]
    return {"key": wrapped.key.encode(), "value": json.dumps(fields).encode(), "headers": headers}


async def send(system, records, partition=0, compression=0, trailer=b""):
    """One batch, made by hand where aiokafka's own builder would refuse."""

    def rewritten():
        plain = bytes(build()).replace(PLACEHOLDER.encode(), NOT_UTF_8)
        start = Layout.HEADER_STRUCT.size
        data = bytearray(plain[:start] + CODECS[compression](plain[start:]) + trailer)
        struct.pack_into(">i", data, 8, len(data) - Layout.AFTER_LEN_OFFSET)
        struct.pack_into(">h", data, Layout.ATTRIBUTES_OFFSET, compression)
        checksum = calc_crc32c(bytes(data[Layout.ATTRIBUTES_OFFSET :]))
        struct.pack_into(">I", data, Layout.CRC_OFFSET, checksum)
        return bytes(data)

    async with system.kafka.producer(max_batch_size=100_000) as producer:
        batch = producer.create_batch()
        for fields in records:
            assert batch.append(timestamp=None, **fields)
        build, batch._build = batch._build, rewritten
        await (await producer.send_batch(batch, system.kafka.topic, partition=partition))


async def held_for(system):
    rows = await system.sql("inventory", "SELECT order_id FROM reservations")
    return {order_id.encode() for (order_id,) in rows}


@given(
    st.lists(st.tuples(BLOBS, BLOBS, st.lists(st.tuples(st.text(), BLOBS))), min_size=1),
    st.sampled_from(range(len(CODECS))),
)
def test_the_fallback_parser_reads_what_aiokafkas_own_does(records, compression):
    builder = DefaultRecordBatchBuilder(2, compression, False, -1, -1, -1, 10**6)
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, 1000 + 77 * offset, key, value, headers)
    raw = bytes(builder.build())
    assert _salvage(raw) == [
        (r.offset, r.timestamp, r.key, r.value, r.headers, None) for r in DefaultRecordBatch(raw)
    ]


async def test_null_junk_and_binary_records_in_every_codec_are_each_parked_once(system):
    inventory = await system.fleet.run("inventory", relay=False)
    sku = await system.stocked(STOCK)
    good, bad = [], []
    for compression in range(len(CODECS)):
        fine = [record(sku), record(sku, ("binary", b"\xff\x00"), ("null", None)), record(sku)]
        flawed = [
            record(sku) | {"key": None},
            record(sku) | {"key": b"\xff\x00"},
            record(sku) | {"value": None},
            record(sku) | {"value": b"\x00\xff junk"},
            record(sku) | {"headers": []},
            record(sku, (PLACEHOLDER, b"\xff")),
        ]
        await send(system, [*fine[:2], *flawed, fine[2]], compression % 4, compression)
        good, bad = good + fine, bad + flawed
    # Java, and so the broker, ignores what follows a gzip stream. Python refuses it.
    await send(system, [record(sku)], compression=GZIP, trailer=b"junk")
    good.append(record(sku))
    await send(system, good[-1:])
    await system.caught_up("inventory")

    await inventory.stop()  # a second reading must park nothing again
    async with system.kafka.admin() as admin:
        partitions = await system.kafka.partitions(admin)
    async with system.kafka.consumer(group_id=system.kafka.group("inventory")) as rewinder:
        rewinder.assign(partitions)
        await rewinder.commit(dict.fromkeys(partitions, 0))
    await inventory.start()
    await system.caught_up("inventory")

    assert await held_for(system) == {fields["key"] for fields in good}
    rows = await parked(system, "inventory")
    [unreadable] = [row for row in rows if "is unreadable" in row["cause"]]
    assert unreadable["value"].endswith(b"junk")
    kept = [(row["key"], row["value"]) for row in rows if row is not unreadable]
    assert sorted(kept, key=repr) == sorted(((f["key"], f["value"]) for f in bad), key=repr)
    misnamed = [row for row in rows if row["cause"] == "a header's name is not UTF-8"]
    assert [json.loads(row["headers"])[-1] for row in misnamed] == [[NOT_UTF_8.hex(), "ff"]] * 5


async def test_records_that_aiokafka_cannot_parse_break_neither_an_order_nor_its_trace(system):
    await system.run_all()
    order = body(await system.stocked(), payment_method="pm_capture_slow")
    order_id = (await system.client.place(order))["order_id"]
    stray = {"key": order_id.encode(), "value": b"{}", "headers": [(PLACEHOLDER, b"")]}
    await send(system, [stray], home := partition_for(order_id, 4))
    await send(system, [stray], home, GZIP, trailer=b"junk")
    assert (await system.client.order(order_id, wait_s=30))["saga"] == "COMPLETED"
    traced = await system.saga("trace", order_id, "--json")
    assert traced.code == 0, traced.err
    types = [event["type"] for event in json.loads(traced.out)["events"]]
    assert (len(types), types.count("")) == (9, 1)


@pytest.mark.parametrize("text", ["\x00", "\ud800"], ids=["NUL", "lone surrogate"])
async def test_unstorable_text_in_a_request_gets_422(shop, text):
    address, sku = ADDRESS | {"name": f"A{text}"}, await shop.stocked()
    for order in (body(sku, ship_to=address), body(f"A{text}"), body(sku, order_id=f"A{text}")):
        assert (await shop.client.request("order", "POST", "/orders", order)).status == 422


async def test_unstorable_text_is_parked_in_an_event_and_escaped_in_a_providers_answer(system):
    await system.fleet.run("order", "inventory", "shipping")
    await run_patched(system, UNPRINTABLE_ANSWERS, "run", "payment", serves=["payment"])
    sku = await system.stocked()
    bad = [record(sku, ship_to=ADDRESS | {"name": text}) for text in ("\x00", "\ud800")]
    await send(system, bad)
    await system.caught_up("inventory")
    assert [row["value"] for row in await parked(system, "inventory")] == [r["value"] for r in bad]

    declined = await system.client.place(body(sku, payment_method="pm_card_declined"), wait_s=30)
    assert (declined["saga"], declined["reason"]) == ("FAILED", r"no\x00\ud800")
    await system.client.place(body(sku))
    query = "SELECT call_error FROM payments WHERE call_error IS NOT NULL"
    [(error,)] = await until(lambda: system.sql("payment", query))
    assert error == r"OSError: down\x00\ud800"


async def test_an_extra_field_is_accepted_an_unknown_type_counted_a_missing_field_parked(system):
    release = await run_patched(system, DEMANDS_A_FIELD, "run", "inventory", serves=["inventory"])
    sku = await system.stocked()
    extra, missing = record(sku, gift_wrap=True), record(sku, attempt=...)
    unknown = record(sku) | {"headers": [(TYPE, b"GiftWrapped")]}
    ignored = record(sku) | {"headers": [(TYPE, b"CourierBooked")]}
    await send(system, [unknown, missing, extra])
    await until(lambda: held_for(system))
    assert await held_for(system) == {extra["key"]}
    await send(system, [ignored])
    await system.caught_up("inventory")
    assert await metric(system, "inventory", "saga_events_unknown_total") == 1
    assert await metric(system, "inventory", "saga_events_skipped_total") >= 1
    [row] = await parked(system, "inventory")
    assert row["cause"] == "invalid OrderCreated: attempt: Field required"

    await release.stop()
    await system.fleet.run("inventory")
    retried = await system.saga("parked", "retry", f"inventory#{row['id']}")
    assert retried.code == 0, retried.err
    await system.reaches("inventory", missing["key"].decode(), "PENDING")
