CREATE TABLE payments (
    LIKE saga_state INCLUDING ALL,
    status          text    NOT NULL,
    amount_minor    bigint  NOT NULL CHECK (amount_minor >= 0),
    currency        text    NOT NULL,
    payment_method  text    NOT NULL,
    timeout_s       float8  NOT NULL,
    is_stock_held   boolean NOT NULL,
    is_courier_booked boolean NOT NULL,
    approvers       text[]  NOT NULL,
    approved_by     text[]  NOT NULL,
    reference       text,
    client_secret   text,
    unwinding       jsonb,
    undo_attempt    integer NOT NULL,
    is_done_by_hand boolean NOT NULL
) INHERITS (saga_state);
