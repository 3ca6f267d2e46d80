CREATE TABLE notices (
    LIKE saga_state INCLUDING ALL,
    email   text,
    verdict text,
    result  text
) INHERITS (saga_state);
