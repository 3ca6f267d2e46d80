CREATE TABLE accounts (
    account text PRIMARY KEY,
    balance_minor bigint NOT NULL,
    reserved_minor bigint NOT NULL DEFAULT 0,
    CHECK (reserved_minor BETWEEN 0 AND balance_minor)
);

CREATE TABLE payouts (
    reference text NOT NULL,
    account text NOT NULL REFERENCES accounts,
    amount_minor bigint NOT NULL
);

INSERT INTO accounts (account, balance_minor) VALUES ('acme', 100000000000), ('empty', 0);
