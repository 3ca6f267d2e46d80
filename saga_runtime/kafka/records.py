"""Parses a fetch's bytes into records, including batches that aiokafka's own parser raises on.

A broker accepts such batches, and one would otherwise stop its partition for good.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from saga_runtime.envelope import Headers
from saga_runtime.errors import describe

_LENGTH_AT, _LENGTH_ENDS_AT = 8, 12  # in a batch, after its base offset


class Record(NamedTuple):
    """The C parser's records have the same attributes, but for `flaw`."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    flaw: str | None


def flaw_in(record: Record) -> str | None:
    return record.flaw if isinstance(record, Record) else None


def parse(
    data: bytes, position: int, aborted: Sequence[tuple[int, int]]
) -> tuple[list[Record], int]:
    """The committed records from `position` on, and the position after them.

    `aborted` holds the producer id and the first offset of each aborted transaction.
    """
    transactions = _AbortedTransactions(aborted) if aborted else None
    records: list[Record] = []
    batches, wanted, end = MemoryRecords(data), position, 0
    while batches.has_next():
        start, batch = end, batches.next_batch()
        end += _LENGTH_ENDS_AT + int.from_bytes(data[start + _LENGTH_AT : start + _LENGTH_ENDS_AT])
        if not batch.validate_crc():
            raise CorruptRecordException("a batch was damaged on its way")
        position = max(position, batch.next_offset)
        is_aborted = transactions and transactions.include(batch)
        if not (is_aborted or batch.is_control_batch):
            try:
                records += list(batch)
            except Exception:  # each codec raises its own
                records += _salvage(data[start:end])
    if records and records[0].offset < wanted:  # a broker sends whole batches
        records = [record for record in records if record.offset >= wanted]
    return records, position


class _AbortedTransactions:
    """A broker sends their batches like any others, and leaves it to the reader to skip them."""

    def __init__(self, aborted: Sequence[tuple[int, int]]) -> None:
        self._coming = sorted(aborted, key=itemgetter(1), reverse=True)
        self._producers: set[int] = set()

    def include(self, batch: Any) -> bool:
        """Must see every batch, in order."""
        if not batch.is_transactional:
            return False
        while self._coming and self._coming[-1][1] < batch.next_offset:
            self._producers.add(self._coming.pop()[0])
        if batch.is_control_batch:  # the marker that ends this producer's transaction
            self._producers.discard(batch.producer_id)
        return batch.producer_id in self._producers


def _salvage(raw: bytes) -> list[Record]:
    batch = _DefaultRecordBatchPy(raw)
    try:
        batch._maybe_uncompress()
        fields = _Fields(batch._buffer, batch._pos)
        return [_read_record(fields, batch) for _ in range(batch._num_records)]
    except Exception as error:
        last = batch.next_offset - 1
        flaw = f"the batch at offsets {batch.base_offset} to {last} is unreadable"
        return [Record(last, batch.max_timestamp, None, raw, (), f"{flaw} ({describe(error)})")]


def _read_record(fields: _Fields, batch: Any) -> Record:
    _length, _attributes, time_delta, offset_delta = (fields.number() for _ in range(4))
    key, value = fields.blob(), fields.blob()
    pairs = [(fields.blob() or b"", fields.blob()) for _ in range(fields.number())]
    is_text = all(name.decode(errors="ignore").encode() == name for name, _ in pairs)
    return Record(
        batch.base_offset + offset_delta,
        batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + time_delta,
        key,
        value,
        [(name.decode(errors="surrogateescape"), content) for name, content in pairs],
        None if is_text else "a header's name is not UTF-8",
    )


class _Fields:
    def __init__(self, data: bytearray, position: int) -> None:
        self._data = data
        self._position = position

    def number(self) -> int:
        number, self._position = decode_varint(self._data, self._position)
        return int(number)

    def blob(self) -> bytes | None:
        if (length := self.number()) < 0:
            return None
        self._position += length
        return bytes(self._data[self._position - length : self._position])
