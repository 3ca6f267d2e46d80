"""The tables that the runtime makes for a plan. They are released migrations: never edit one."""

from saga_runtime.postgres.store import Counters

# `facts` maps a label to JSON text, as jsonb cannot hold every string.
SAGAS = """
    CREATE TABLE {table} (
        LIKE saga_state INCLUDING ALL,
        status      text    NOT NULL,
        saga        text    NOT NULL,
        fingerprint text    NOT NULL,
        timeout_s   float8  NOT NULL,
        awaiting    text[]  NOT NULL,
        repeats     integer NOT NULL,
        history     text[],
        terms       jsonb,
        facts       jsonb,
        unwinding   jsonb
    ) INHERITS (saga_state) WITH (fillfactor = 80);
    CREATE INDEX ON {table} (status, created_at, order_id);
"""
STEPS = """
    CREATE TABLE {table} (
        LIKE saga_state INCLUDING ALL,
        status          text    NOT NULL,
        refusals        integer NOT NULL,
        is_running      boolean NOT NULL,
        is_done_by_hand boolean NOT NULL,
        terms           jsonb,
        facts           jsonb,
        unwinding       jsonb
    ) INHERITS (saga_state) WITH (fillfactor = 80);
    CREATE INDEX ON {table} (order_id) WHERE is_running;
"""
COUNTERS = """
    CREATE TABLE saga_counters (
        name  text COLLATE "C" PRIMARY KEY,
        total bigint NOT NULL,
        held  bigint NOT NULL DEFAULT 0,
        CONSTRAINT not_overdrawn CHECK (held BETWEEN 0 AND total)
    ) WITH (fillfactor = 50);
"""

# Of a saga's row. Under orchestration its timer also fires sooner, to ask for replies again.
IS_OVERDUE = """(deadline_at <= now()
    AND (history IS NULL OR created_at + timeout_s * interval '1 s' <= now()))"""

SAGA_COUNTERS = Counters(
    read="SELECT name, total - held FROM saga_counters WHERE name = ANY({keys})",
    # Postgres checks the proposed row before it looks for a conflict, so for a counter that
    # exists, that row is all zeros.
    write="""
        INSERT INTO saga_counters AS counter (name, held, total)
        SELECT key, ({changes} -> key -> 0)::bigint * is_new,
                    ({changes} -> key -> 1)::bigint * is_new
        FROM unnest({keys}) key, LATERAL (
            SELECT 1 - count(*) FROM saga_counters WHERE name = key) found (is_new)
        ORDER BY key COLLATE "C"
        ON CONFLICT (name) DO UPDATE
        SET held = counter.held + ({changes} -> counter.name -> 0)::bigint,
            total = counter.total + ({changes} -> counter.name -> 1)::bigint
    """,
    find="SELECT name FROM saga_counters WHERE name = ANY({keys})",
    supply="""
        INSERT INTO saga_counters AS counter (name, total)
        SELECT key, ({units} -> key)::bigint FROM unnest({keys}) key
        ON CONFLICT (name) DO UPDATE SET total = counter.total + excluded.total
    """,
)
