CREATE TABLE stock (
    sku      text COLLATE "C" PRIMARY KEY,
    on_hand  bigint NOT NULL CHECK (on_hand <= 1e15),
    reserved bigint NOT NULL DEFAULT 0 CHECK (reserved >= 0),
    -- All that operators have put in, less what they took out. The audit balances sales against it.
    supplied bigint NOT NULL,
    CONSTRAINT not_overdrawn CHECK (reserved <= on_hand)
) WITH (fillfactor = 70);

CREATE TABLE stock_adjustments (
    sku           text COLLATE "C" NOT NULL,
    adjustment_id text COLLATE "C" NOT NULL,
    change        bigint           NOT NULL,
    created_at    timestamptz      NOT NULL DEFAULT now(),
    PRIMARY KEY (sku, adjustment_id)
);

CREATE TABLE reservations (
    LIKE saga_state INCLUDING ALL,
    status    text   NOT NULL,
    cart      jsonb  NOT NULL, -- units by SKU
    short     text[] NOT NULL,
    unwinding jsonb
) INHERITS (saga_state);
