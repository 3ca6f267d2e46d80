CREATE TABLE checks (LIKE saga_state INCLUDING ALL, passed boolean) INHERITS (saga_state);
