-- What `saga recover` needs to rebuild a saga's row. It is sent as the header `saga_row`.
ALTER TABLE outbox ADD row_image text NOT NULL DEFAULT '';

-- Set once the database is found to have gone back in time. No service runs until it is cleared.
ALTER TABLE saga_deployment ADD needs_recovery boolean NOT NULL DEFAULT false;

-- Every event before this place has had its effect here, so a backup knows where it stands.
CREATE TABLE topic_positions (
    partition   integer PRIMARY KEY,
    next_offset bigint      NOT NULL,
    saved_at    timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20);

-- The changes to counters that a recovery has adopted. It applies their sum at its end.
CREATE TABLE recovered_counts (
    counters text   NOT NULL, -- tells apart the tables of counters, if a service has several
    name     text   NOT NULL,
    held     bigint NOT NULL,
    total    bigint NOT NULL,
    PRIMARY KEY (counters, name)
);
