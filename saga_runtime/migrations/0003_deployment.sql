-- The deployment that this database belongs to. `saga migrate` gives all of a deployment's
-- databases the id of one of them, and binds them to the topic. Until then `topic` is null.
CREATE TABLE saga_deployment (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id         text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16),
    topic      text,
    cluster_id text, -- Kafka's
    provider   text, -- such as 'sandbox' or 'stripe live'; null until it is known
    changed_at timestamptz -- when an earlier topic or provider was replaced
);
INSERT INTO saga_deployment DEFAULT VALUES;
