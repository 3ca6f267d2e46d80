-- Replicas of 0.1.0 read `call` and leave these two alone, so its form must stay `Name#attempt`.
ALTER TABLE saga_state
    ADD call_version integer, -- the row's version when the call was opened; NULL if 0.1.0 opened it
    ADD call_fields  jsonb;   -- {"Name#attempt": {the call's own fields}}

-- Events whose write waits for a lock. They are retried from here, so that the consumer can go on.
CREATE TABLE deferred_events (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id     text COLLATE "C" NOT NULL,
    cause        text        NOT NULL,
    topic        text        NOT NULL,
    partition    integer     NOT NULL,
    kafka_offset bigint      NOT NULL,
    key          bytea,
    value        bytea,
    headers      jsonb       NOT NULL, -- as in parked_events
    digest       bytea       NOT NULL,
    deferred_at  timestamptz NOT NULL DEFAULT now(),
    retry_at     timestamptz NOT NULL DEFAULT now(),
    UNIQUE (topic, partition, kafka_offset, digest)
);
CREATE INDEX ON deferred_events (order_id);
CREATE INDEX ON deferred_events (retry_at, id);
