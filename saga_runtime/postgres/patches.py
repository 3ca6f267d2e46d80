"""A changed row as a JSON patch, and the two statements that apply a batch's patches."""

from typing import Any

from saga_runtime.decision import State
from saga_runtime.engine.batch import Change, Row
from saga_runtime.engine.stored import own_fields

# How long a replica has to itself for a call. It renews this while the call is in flight.
CALL_LEASE_S = 5


def patch_for[S: State](row: Row[S], change: Change[S]) -> dict[str, Any]:
    """Only the fields that changed, so that a large cart is written once."""
    before = vars(change.before) if row.version else {}
    patch = {
        k: v for k, v in vars(row.state).items() if v is not (was := before.get(k)) and v != was
    }
    patch["version"] = row.version
    patch["size_bytes"] = row.size_bytes
    patch["causation_id"] = row.causation_id
    if row.is_assumed and not row.version:
        patch["is_assumed"] = True
    if row.traceparent:
        patch["traceparent"] = row.traceparent
    if change.call_changed:
        patch["call"] = row.call and str(row.call)
        patch["call_in_s"] = row.call and (row.call.wait_s or CALL_LEASE_S)
        if row.call and (own := own_fields(row.call)):
            patch["call_fields"] = own
    if change.deadline_changed:
        patch["deadline_s"] = change.deadline_s
    return patch


def _columns(state_fields: list[str]) -> dict[str, tuple[str, str]]:
    """For each, the patch's key that sets it, and its new value."""
    return {
        f'"{name}"': (name, f'p."{name}"')
        for name in [*state_fields, "size_bytes", "call", "causation_id", "traceparent"]
        if name != "order_id"
    } | {
        "deadline_at": ("deadline_s", "now() + (patch ->> 'deadline_s')::float8 * interval '1 s'"),
        "call_due_at": ("call", "now() + (patch ->> 'call_in_s')::float8 * interval '1 s'"),
        "escalated_at": ("escalation", "CASE WHEN p.escalation IS NOT NULL THEN now() END"),
        "call_version": ("call", "CASE WHEN p.call IS NOT NULL THEN p.version + 1 END"),
        "call_fields": ("call", "p.call_fields"),
        "call_tries": ("call", "0"),
        "call_error": ("call", "NULL"),
    }


def _populated(table: str) -> str:
    return f"jsonb_populate_record(NULL::{table}, patch) p"


def insert_statement(table: str, state_fields: list[str]) -> str:
    """Like the update, it takes its patches as one jsonb object keyed by order."""
    columns = _columns(state_fields)
    return f"""
        INSERT INTO {table} (order_id, version, {", ".join(columns)})
        SELECT id, 1, {", ".join(value for _, value in columns.values())}
        FROM jsonb_each({{0}}::jsonb) AS patches (id, patch), {_populated(table)}
        WHERE NOT patch ? 'is_assumed' OR NOT EXISTS (
            SELECT FROM parked_events WHERE order_id = patches.id AND resolved_at IS NULL)
        ON CONFLICT DO NOTHING RETURNING 1
    """


def update_statement(table: str, state_fields: list[str]) -> str:
    columns = _columns(state_fields)
    names, populated = ", ".join(columns), _populated(table)
    patched = ", ".join(
        f"CASE WHEN patch ? '{key}' THEN {value} ELSE t.{name} END"
        for name, (key, value) in columns.items()
    )
    # With no join the only plan is an index scan, which also locks the rows in sorted order.
    return f"""
        UPDATE {table} t SET version = t.version + 1, updated_at = now(), ({names}) = (
            SELECT {patched} FROM jsonb_object_field({{0}}::jsonb, t.order_id) patch, {populated})
        WHERE order_id = ANY({{1}}::text[])
          AND version = ({{0}}::jsonb -> t.order_id -> 'version')::int
        RETURNING 1
    """
