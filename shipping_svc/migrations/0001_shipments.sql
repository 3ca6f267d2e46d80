CREATE TABLE shipments (
    LIKE saga_state INCLUDING ALL,
    status          text    NOT NULL,
    ship_to         jsonb,
    items           jsonb   NOT NULL,
    currency        text    NOT NULL,
    timeout_s       float8  NOT NULL,
    is_authorized   boolean NOT NULL,
    slot_day        date,
    reference       text,
    tracking_code   text,
    unwinding       jsonb,
    label_attempt   integer NOT NULL,
    is_readdressed  boolean NOT NULL,
    is_done_by_hand boolean NOT NULL
) INHERITS (saga_state);

CREATE TABLE courier_days (
    day      date PRIMARY KEY, -- in UTC
    booked   bigint NOT NULL,
    capacity bigint NOT NULL,
    CONSTRAINT not_overdrawn CHECK (booked <= capacity)
);
