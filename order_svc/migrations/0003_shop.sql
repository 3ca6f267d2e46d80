-- Null in the orders of release 0.1.0, which never stored them.
ALTER TABLE orders
    ADD shipping_minor bigint, ADD tax_minor bigint, ADD discount_minor bigint,
    ADD customer_id text COLLATE "C", ADD email text, ADD metadata jsonb,
    ADD fulfilment text, ADD tracking_code text;

CREATE INDEX ON orders (customer_id, status, created_at, order_id) WHERE customer_id IS NOT NULL;

-- Here `order_id` is the saga's id: <order>/refund/<refund_id>.
CREATE TABLE refunds (
    LIKE saga_state INCLUDING ALL,
    status       text    NOT NULL,
    saga         text    NOT NULL,
    fingerprint  text    NOT NULL,
    amount_minor bigint  NOT NULL CHECK (amount_minor >= 0),
    currency     text    NOT NULL,
    restock      jsonb   NOT NULL,
    reason       text,
    timeout_s    float8  NOT NULL,
    awaiting     text[]  NOT NULL,
    repeats      integer NOT NULL,
    history      text[],
    terms        jsonb,
    facts        jsonb,
    unwinding    jsonb
) INHERITS (saga_state) WITH (fillfactor = 80);

CREATE INDEX ON refunds (status, created_at, order_id);

-- What an order's refunds have claimed, but for those that failed. A name is the order's id, a
-- tab, and then a SKU, or nothing for money.
CREATE TABLE refund_claims (
    name    text COLLATE "C" PRIMARY KEY,
    claimed bigint NOT NULL,
    bought  bigint NOT NULL,
    CONSTRAINT not_overdrawn CHECK (claimed <= bought)
);

CREATE FUNCTION bought(names text[]) RETURNS TABLE (name text, total bigint) STABLE AS $$
    SELECT name, sum(units)::bigint FROM orders, LATERAL (
        SELECT order_id || E'\t', amount_minor
        UNION ALL
        SELECT order_id || E'\t' || (line ->> 'sku'), (line -> 'quantity')::bigint
        FROM jsonb_array_elements(items) line WHERE coalesce(line ->> 'kind', 'goods') = 'goods'
    ) AS lines (name, units)
    WHERE order_id = ANY(ARRAY(SELECT DISTINCT split_part(each, E'\t', 1) FROM unnest(names) each))
      AND name IN (SELECT unnest(names))
    GROUP BY 1
$$ LANGUAGE sql;
