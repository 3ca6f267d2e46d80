-- The parent of each service's own table, which has one row an order and is never pruned.
CREATE TABLE saga_state (
    order_id     text COLLATE "C" PRIMARY KEY,
    escalation   text,
    escalated_at timestamptz,
    version      integer     NOT NULL,
    size_bytes   integer     NOT NULL, -- roughly; it bounds how many rows are read at once
    created_at   timestamptz NOT NULL DEFAULT now(),
    updated_at   timestamptz NOT NULL DEFAULT now(),
    deadline_at  timestamptz,
    call         text,        -- the provider call that is unsettled
    call_due_at  timestamptz, -- when any replica may make it again
    call_tries   integer     NOT NULL DEFAULT 0,
    call_error   text,
    causation_id text,
    traceparent  text
);
CREATE INDEX ON saga_state (deadline_at) WHERE deadline_at IS NOT NULL;
CREATE INDEX ON saga_state (call_due_at) WHERE call_due_at IS NOT NULL;
CREATE INDEX ON saga_state (order_id) WHERE escalation IS NOT NULL;

CREATE TABLE saga_step_log (
    saga_id    text COLLATE "C" NOT NULL,
    step       text COLLATE "C" NOT NULL,
    applied_at timestamptz      NOT NULL DEFAULT now(),
    UNIQUE (saga_id, step)
);
CREATE INDEX ON saga_step_log (applied_at) WHERE step NOT LIKE '%#%';

-- id, aggregateid, type and payload are the names that Debezium's outbox router expects.
CREATE TABLE outbox (
    seq          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id           text             NOT NULL,
    aggregateid  text COLLATE "C" NOT NULL,
    type         text             NOT NULL,
    source       text             NOT NULL,
    payload      json             NOT NULL,
    size_bytes   integer GENERATED ALWAYS AS (octet_length(payload::text)) STORED,
    causation_id text,
    traceparent  text,
    created_at   timestamptz      NOT NULL DEFAULT now(),
    refusal      text,       -- why the broker will not take this event
    retry_at     timestamptz -- its order is held until then
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);
CREATE INDEX ON outbox (retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE relay_lease (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    holder     text,
    expires_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO relay_lease DEFAULT VALUES;

-- Records are kept as bytes, so that no content can make parking fail.
CREATE TABLE parked_events (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id     text COLLATE "C",
    cause        text        NOT NULL,
    topic        text        NOT NULL,
    partition    integer     NOT NULL,
    kafka_offset bigint      NOT NULL,
    key          bytea,
    value        bytea,
    headers      jsonb       NOT NULL, -- [[name, value]], both in hex
    parked_at    timestamptz NOT NULL DEFAULT now(),
    resolved_at  timestamptz,
    digest       bytea       NOT NULL, -- of the value, as a topic made anew reuses offsets
    UNIQUE (topic, partition, kafka_offset, digest)
);
CREATE INDEX ON parked_events (order_id, id) WHERE resolved_at IS NULL;

CREATE TABLE operator_actions (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at        timestamptz NOT NULL DEFAULT now(),
    order_id  text COLLATE "C",
    parked_id bigint,
    action    text        NOT NULL,
    operator  text        NOT NULL,
    note      text        NOT NULL
);

-- Matching no row is not an error in SQL, and would let the rest of a statement commit.
CREATE FUNCTION saga_require_current(written bigint, expected bigint) RETURNS void AS $$
BEGIN
    IF written <> expected THEN
        RAISE serialization_failure USING MESSAGE = 'an order changed after it was read';
    END IF;
END $$ LANGUAGE plpgsql;
