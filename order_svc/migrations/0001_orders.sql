CREATE TABLE orders (
    LIKE saga_state INCLUDING ALL,
    status       text    NOT NULL,
    saga         text    NOT NULL,
    fingerprint  text    NOT NULL,
    items        jsonb   NOT NULL,
    ship_to      jsonb,
    amount_minor bigint  NOT NULL CHECK (amount_minor >= 0),
    currency     text    NOT NULL,
    timeout_s    float8  NOT NULL,
    approvers    text[]  NOT NULL,
    unwinding    jsonb,
    awaiting     text[]  NOT NULL,
    repeats      integer NOT NULL
) INHERITS (saga_state) WITH (fillfactor = 80);

CREATE INDEX ON orders (status, created_at, order_id);
