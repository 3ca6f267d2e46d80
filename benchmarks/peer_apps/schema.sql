CREATE TABLE orders (
    order_id     text COLLATE "C" PRIMARY KEY,
    status       text   NOT NULL,
    items        jsonb  NOT NULL,
    ship_to      jsonb  NOT NULL,
    amount_minor bigint NOT NULL,
    currency     text   NOT NULL,
    failed_step  text
) WITH (fillfactor = 80);

CREATE TABLE stock (
    sku      text COLLATE "C" PRIMARY KEY,
    on_hand  bigint NOT NULL,
    reserved bigint NOT NULL CHECK (reserved BETWEEN 0 AND on_hand),
    supplied bigint NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE reservations (
    order_id text COLLATE "C" PRIMARY KEY,
    status   text     NOT NULL,
    skus     text[]   NOT NULL,
    units    bigint[] NOT NULL
);

CREATE TABLE payments (
    order_id     text COLLATE "C" PRIMARY KEY,
    status       text   NOT NULL,
    amount_minor bigint NOT NULL,
    reference    text
);

CREATE TABLE shipments (
    order_id      text COLLATE "C" PRIMARY KEY,
    status        text NOT NULL,
    reference     text,
    tracking_code text
);

-- The engines keep their own journals, so only the hand-written peer uses these two.
CREATE TABLE step_log (
    order_id text COLLATE "C",
    step     text COLLATE "C",
    PRIMARY KEY (order_id, step)
);

CREATE TABLE outbox (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id text  NOT NULL,
    type     text  NOT NULL,
    payload  bytea NOT NULL
);
