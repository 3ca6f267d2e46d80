"""Change data capture: Debezium publishes the outbox, and a sweeper checks that it has."""
