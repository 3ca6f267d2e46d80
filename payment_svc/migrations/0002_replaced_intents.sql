ALTER TABLE payments ADD COLUMN replaced_intents integer NOT NULL DEFAULT 0;
