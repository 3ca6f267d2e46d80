-- Webhooks that the receiver has yet to take. Each is written with the change that it tells of.
CREATE TABLE saga_webhooks (
    id         text COLLATE "C" PRIMARY KEY, -- sent as `webhook-id`
    saga_id    text COLLATE "C" NOT NULL,
    type       text        NOT NULL,
    data       text        NOT NULL, -- JSON, as text so that no content can fail a saga's commit
    created_at timestamptz NOT NULL DEFAULT now(),
    due_at     timestamptz NOT NULL DEFAULT now(), -- when any replica may send it
    failures   integer     NOT NULL DEFAULT 0,
    error      text -- of the last try
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);
CREATE INDEX ON saga_webhooks (due_at);
CREATE INDEX ON saga_webhooks (created_at);
