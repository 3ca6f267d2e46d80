-- For change data capture. All of this lies unused until `saga cdc setup` adds the trigger.
ALTER TABLE outbox
    ADD cdc_position    pg_lsn,    -- where the WAL ended just before the row was written
    ADD cdc_resends     integer,
    ADD cdc_route       text,      -- names the headers to leave out, as Connect cannot test for null
    ADD cdc_timestamp   timestamp, -- in UTC, the only form that Debezium takes
    ADD ce_time         text,
    ADD ce_deployment   text,
    ADD ce_specversion  text,      -- a constant in Connect's configuration would become a number
    ADD ce_content_type text;

-- Debezium can only copy columns, so the row must hold all that the polling relay adds.
CREATE FUNCTION saga_fill_for_cdc() RETURNS trigger AS $$
BEGIN
    NEW.cdc_position := pg_current_wal_insert_lsn();
    NEW.cdc_route := concat('event',
        CASE WHEN coalesce(NEW.causation_id, '') = '' THEN '-uncaused' END,
        CASE WHEN coalesce(NEW.traceparent, '') = '' THEN '-untraced' END);
    -- If the row was skipped twice, Kafka may be refusing its time as too old or too far ahead.
    NEW.cdc_timestamp :=
        CASE WHEN NEW.cdc_resends > 1 THEN now() ELSE NEW.created_at END AT TIME ZONE 'UTC';
    NEW.ce_time := replace(
        to_char(NEW.created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"+00:00"'),
        '.000000', '');
    NEW.ce_deployment := (SELECT id FROM saga_deployment WHERE only_row);
    NEW.ce_specversion := '1.0';
    NEW.ce_content_type := 'application/json';
    RETURN NEW;
END $$ LANGUAGE plpgsql;

CREATE TABLE sweeper_lease (LIKE relay_lease INCLUDING ALL);
INSERT INTO sweeper_lease DEFAULT VALUES;
