CREATE TABLE rooms (hotel text PRIMARY KEY, free integer NOT NULL CHECK (free >= 0));
INSERT INTO rooms VALUES ('H1', 1000000), ('H2', 1), ('FULL', 0);
