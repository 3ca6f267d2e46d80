CREATE TABLE points (order_id text PRIMARY KEY, points bigint NOT NULL);
