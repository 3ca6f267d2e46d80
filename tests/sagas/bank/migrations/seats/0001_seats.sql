INSERT INTO saga_counters (name, total) VALUES ('stalls', 1000000), ('box', 5);
