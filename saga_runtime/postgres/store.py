"""A batch's SQL: one statement reads its rows, and one writes all that it decided."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from hashlib import sha256
from operator import attrgetter
from typing import Any

import asyncpg
from pydantic_core import to_json

from saga_runtime.decision import State
from saga_runtime.engine.batch import Batch, Row
from saga_runtime.engine.inputs import Parking
from saga_runtime.engine.stored import parse_call, parse_state
from saga_runtime.engine.versions import runnable_rows, stranding_error
from saga_runtime.errors import describe
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.patches import insert_statement, patch_for, update_statement
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook
from saga_runtime.webhooks.notices import Notices
from saga_runtime.webhooks.table import INSERT_WEBHOOKS

MAX_BATCH_BYTES = 4_000_000
# Each has an index that holds nothing else.
_SIGNS_OF_RUNNING = [f"{name} IS NOT NULL" for name in ("deadline_at", "call_due_at", "escalation")]

_KEY, _SAGA_OF_CHILD = attrgetter("key"), attrgetter("saga_id")  # the first is far cheaper

Commit = Callable[..., Awaitable[list[asyncpg.Record]]]


def _unnest_lines(columns: int) -> str:
    """Rows from one text for each column, which costs a fraction of what encoding arrays does."""
    arrays = (f"string_to_array({{{number}}}, chr(10), '')" for number in range(columns))
    return f"unnest({', '.join(arrays)})"


_READ_ROWS = f"""
    SELECT id, CASE WHEN sum(t.size_bytes) OVER (ROWS UNBOUNDED PRECEDING) < {MAX_BATCH_BYTES}
               THEN (SELECT row_to_json(t) FROM {{table}} t WHERE order_id = id) END, t.*,
           ARRAY(SELECT step FROM saga_step_log WHERE saga_id = id),
           (SELECT true FROM parked_events p
            WHERE p.order_id = wanted.id AND resolved_at IS NULL LIMIT 1),
           (SELECT true FROM deferred_events d WHERE d.order_id = wanted.id LIMIT 1)
    FROM unnest($1::text[]) AS wanted (id) LEFT JOIN LATERAL (
        SELECT size_bytes, version, call, call_version, call_fields, causation_id, traceparent,
               created_at
        FROM {{table}} WHERE order_id = id LIMIT 1
    ) t ON true
"""
_READ_COUNTERS = """
    UNION ALL SELECT key, NULL, available,
                     NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
    FROM ({read}) AS counters (key, available)
"""
_INSERT_STEPS = f"INSERT INTO saga_step_log (saga_id, step) SELECT * FROM {_unnest_lines(2)}"
_DELETE_STEPS = f"""
    DELETE FROM saga_step_log WHERE (saga_id, step) IN (SELECT * FROM {_unnest_lines(2)})
"""
_INSERT_EVENTS = f"""
    INSERT INTO outbox
        (id, aggregateid, type, source, payload, causation_id, traceparent, row_image)
    SELECT id, key, type, source, payload::json, cause, traceparent, coalesce(image, '')
    FROM {_unnest_lines(8)} AS events (id, key, type, source, payload, cause, traceparent, image)
    RETURNING seq
"""
_INSERT_ACTIONS = """
    INSERT INTO operator_actions (order_id, action, operator, note)
    SELECT * FROM unnest({0}::text[], {1}::text[], {2}::text[], {3}::text[])
"""
_INTO_RECORDS = """
        (order_id, cause, topic, partition, kafka_offset, key, value, headers, digest)
    SELECT * FROM unnest({0}::text[], {1}::text[], {2}::text[], {3}::int[], {4}::bigint[],
                         {5}::bytea[], {6}::bytea[], {7}::jsonb[], {8}::bytea[])
    ON CONFLICT DO NOTHING
"""


@dataclass(frozen=True)
class Counters:
    """SQL for counters that orders share, such as stock. It joins the batch's two statements.

    The table guards them with a CHECK named `not_overdrawn`. Tripping it means that another
    replica got there first, so the batch runs again.
    """

    # Selects (key, units available) for the keys in {keys}, a text[].
    read: str
    # Applies {changes}, a jsonb object of [change in held, change in total], to {keys}.
    write: str
    # Selects those of {keys} that have a row, from one table, so that locked rows can be found.
    find: str
    # Adds {units}, a jsonb object, to the totals of {keys}, for `saga recover`.
    supply: str | None = None


class ConflictError(Exception):
    """Another writer changed what the batch read. Nothing was written."""


class Store[S: State]:
    def __init__(
        self,
        database: Database,
        rules: Rulebook[S],
        table: str,
        counters: Counters | None,
        plan: Plan | None = None,
    ) -> None:
        self.database = database
        self.rules = rules
        self.table = table
        self.counters = counters
        self.plan = plan  # that the rules were compiled from
        self.notices: Notices[S] | None = None  # set if its changes send webhooks
        is_checkout = not plan or any(version.is_implied for version in plan.versions)
        self.noun = "order" if is_checkout else "saga"  # for messages
        self.is_runnable = runnable_rows(plan)
        self._read_rows = _READ_ROWS.format(table=table)
        self._insert = insert_statement(table, [field.name for field in fields(rules.state)])
        self._update = update_statement(table, [])
        self._never_updated = {field.name for field in fields(rules.state)}

    async def require_table(self) -> None:
        """Raises unless it has a column for each field of the state."""
        await self.database.fetch(self._insert.format("$1"), "{}")

    async def require_versions(self) -> None:
        """Raises if a running saga began under a version of the plan that this code lacks."""
        if not self.plan:
            return
        has_flag = any(field.name == "is_running" for field in fields(self.rules.state))
        signs = ["is_running"] if has_flag else _SIGNS_OF_RUNNING
        running = " UNION ".join(
            f"SELECT order_id, terms FROM {self.table} WHERE {s}" for s in signs
        )
        lacking = await self.database.fetch(
            f"SELECT coalesce((terms -> 'version')::bigint, 1), count(*) FROM ({running}) running"
            f" WHERE NOT {self.is_runnable} GROUP BY 1 ORDER BY 1"
        )
        if lacking:
            raise stranding_error(self.plan, self.rules.service, dict(map(tuple, lacking)))

    async def read(
        self, order_ids: Collection[str], counter_keys: Collection[str]
    ) -> tuple[dict[str, Row[S]], dict[str, int]]:
        records = []
        if counter_keys and self.counters:
            counters = _READ_COUNTERS.format(read=self.counters.read.format(keys="$2::text[]"))
            records = await self.database.fetch(self._read_rows + counters, order_ids, counter_keys)
        elif order_ids:
            records = await self.database.fetch(self._read_rows, order_ids)
        rows, available = {}, {}
        for key, state, number, version, *stored, steps, has_parked, has_deferred in records:
            if steps is None:
                available[key] = number
                continue
            if version is None:
                row = Row(self.rules.blank(key), steps=set(steps))
            elif state is None:
                raise OverflowError("too many large orders to read at once")  # it will be halved
            else:
                row = Row(parse_state(self.rules, state), version, set(steps), size_bytes=number)
                (
                    call,
                    row.call_version,
                    call_fields,
                    row.causation_id,
                    row.traceparent,
                    row.created_at,
                ) = stored
                if call and self._can_run(row.state):  # else this code may not know the call
                    row.call = parse_call(self.rules, call, call_fields)
            row.has_parked, row.has_deferred = bool(has_parked), bool(has_deferred)
            rows[key] = row
        return rows, available

    def _can_run(self, state: Any) -> bool:
        return not self.plan or bool(self.plan.version_for(state.terms))

    async def write(self, batch: Batch[S], commit: Commit | None = None) -> None:
        """`commit` runs the statement, and ends any transaction that is already open."""
        new: dict[str, dict[str, Any]] = {}
        changed: dict[str, dict[str, Any]] = {}
        for order_id, change in batch.changes.items():
            row = batch.rows[order_id]
            (changed if row.version else new)[order_id] = patch_for(row, change)

        statement = _Statement()
        counts = []
        if new:
            counts.append(statement.add(self._insert, _json(new)))
        if changed:
            counts.append(
                statement.add(self._update_for(changed.values()), _json(changed), changed.keys())
            )
        if batch.steps:
            statement.add(_INSERT_STEPS, *_lines(batch.steps))
        if batch.superseded_steps:
            statement.add(_DELETE_STEPS, *_lines(batch.superseded_steps))
        seqs = "'{}'::bigint[]"
        if batch.outbox:
            batch.images = self._images(batch)
            inserted = statement.add(_INSERT_EVENTS, *_lines(batch.outbox), "\n".join(batch.images))
            seqs = f"ARRAY(SELECT seq FROM {inserted})"
        if self.notices:
            states = ((each.before, batch.rows[key].state) for key, each in batch.changes.items())
            if webhooks := self.notices.webhooks_for(states):
                statement.add(INSERT_WEBHOOKS, *zip(*webhooks, strict=True))
                batch.has_webhooks = True
        if batch.actions:
            statement.add(_INSERT_ACTIONS, *zip(*batch.actions, strict=True))
        for table, records in ("parked_events", batch.parked), ("deferred_events", batch.deferred):
            if records:
                columns = zip(*map(_parked, records), strict=True)
                statement.add(f"INSERT INTO {table} {_INTO_RECORDS}", *columns)
        if batch.counters and self.counters:
            sql = self.counters.write.format(changes="{0}::jsonb", keys="{1}::text[]")
            statement.add(sql, _json(batch.counters), batch.counters.keys())
        if not statement.parts:
            return

        # Postgres runs the parts that the SELECT names first: orders are locked before counters.
        written = " + ".join(f"(SELECT count(*) FROM {name})" for name in counts) or "0"
        check = f"SELECT saga_require_current({written}, ${len(statement.args) + 1}), now(), {seqs}"
        sql = f"WITH {', '.join(statement.parts)} {check}"
        try:
            run = commit or self.database.fetch_once
            [result] = await run(sql, *statement.args, len(batch.changes))
        except asyncpg.TransactionRollbackError as error:
            raise ConflictError(describe(error)) from error
        except asyncpg.CheckViolationError as error:
            if error.constraint_name == "not_overdrawn":
                raise ConflictError(describe(error)) from error
            raise
        _, batch.committed_at, batch.outbox_seqs = result
        for order_id, change in batch.changes.items():
            row = batch.rows[order_id]
            row.version += 1
            if change.call_changed:
                row.call_version = row.version if row.call else None
        for order_id in new:
            batch.rows[order_id].created_at = batch.committed_at

    def _update_for(self, patches: Iterable[dict[str, Any]]) -> str:
        """It names only the fields that have ever changed, as Postgres pays for each one."""
        if first_changed := self._never_updated.intersection(set[str]().union(*patches)):
            self._never_updated -= first_changed
            names = [f.name for f in fields(self.rules.state) if f.name not in self._never_updated]
            self._update = update_statement(self.table, names)
        return self._update

    def _images(self, batch: Batch[S]) -> list[str]:
        """A row's goes with its last event, so one on the topic has all its events before it."""
        images, image_of = [""] * len(batch.outbox), self.rules.image_of
        saga_of = _SAGA_OF_CHILD if self.plan and self.plan.parent else _KEY
        for saga_id, last in {saga_of(event): n for n, event in enumerate(batch.outbox)}.items():
            if saga_id in batch.changes:
                image = image_of((row := batch.rows[saga_id]).state)
                image["version"] = row.version + 1
                if row.call:
                    image["call"] = str(row.call)
                images[last] = _json(image)
        return images


class _Statement:
    """Only the parts that a batch needs, as Postgres pays to set up each one."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.args: list[object] = []

    def add(self, sql: str, *args: object) -> str:
        name = f"part{len(self.parts)}"
        numbers = [f"${len(self.args) + position + 1}" for position in range(len(args))]
        self.parts.append(f"{name} AS ({sql.format(*numbers)})")
        self.args += args
        return name


def _parked(parking: Parking) -> tuple[object, ...]:
    *record, headers = parking.record
    in_hex = [
        (name.encode(errors="surrogateescape").hex(), None if value is None else value.hex())
        for name, value in headers
    ]
    digest = sha256(parking.record.value or b"").digest()
    return (parking.order_id, parking.cause, *record, _json(in_hex), digest)


def _lines(rows: Sequence[tuple[str | None, ...]]) -> list[str]:
    """No id, name or JSON text has a line break in it."""
    columns = zip(*rows, strict=True)
    return ["\n".join([value or "" for value in column]) for column in columns]


def _json(value: object) -> str:
    return to_json(value).decode()
