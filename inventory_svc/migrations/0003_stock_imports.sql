-- A file of stock levels, known by a digest of them. Importing it again on purpose renews its id.
CREATE TABLE stock_imports (
    digest     text COLLATE "C" PRIMARY KEY,
    import_id  uuid        NOT NULL DEFAULT gen_random_uuid(),
    started_at timestamptz NOT NULL DEFAULT now()
);

ALTER TABLE stock
    -- The import that last set this SKU, and so will not set it again.
    ADD import_id uuid,
    -- How far an imported level was below what orders held. on_hand still covers every hold, so
    -- the count on the shelf is on_hand - shortfall.
    ADD shortfall bigint NOT NULL DEFAULT 0 CHECK (shortfall >= 0);

-- Units that come free are written off against the shortfall before they can go on sale.
-- It is a trigger so that it also covers replicas of release 0.1.0, which know of no shortfall.
CREATE FUNCTION write_off_shortfall() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    units bigint := least(NEW.shortfall, NEW.on_hand - NEW.reserved);
BEGIN
    IF NEW.supplied <> OLD.supplied AND NOT EXISTS (
        SELECT FROM stock_adjustments WHERE sku = NEW.sku AND created_at = now()
    ) THEN
        -- Such a replica has set a new level, which replaces the count that fell short.
        UPDATE stock SET shortfall = 0 WHERE sku = NEW.sku;
    ELSE
        UPDATE stock
        SET on_hand = on_hand - units, supplied = supplied - units, shortfall = shortfall - units
        WHERE sku = NEW.sku;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER write_off_shortfall AFTER UPDATE ON stock FOR EACH ROW
    WHEN (NEW.shortfall > 0 AND NEW.on_hand > NEW.reserved)
    EXECUTE FUNCTION write_off_shortfall();
