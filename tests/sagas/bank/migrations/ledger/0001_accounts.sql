CREATE TABLE accounts (name text PRIMARY KEY, debits bigint NOT NULL DEFAULT 0);
CREATE TABLE entries (saga_id text NOT NULL, kind text NOT NULL);
CREATE SEQUENCE tries; -- a rollback leaves it as it is
INSERT INTO accounts VALUES ('main'), ('hot'), ('locked');
