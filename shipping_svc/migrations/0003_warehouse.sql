ALTER TABLE shipments ADD label_url text, ADD awaits_packing boolean NOT NULL DEFAULT false;
