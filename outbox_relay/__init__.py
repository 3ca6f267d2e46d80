"""Moves committed events from an outbox to Kafka: the polling relay, and in `cdc`, Debezium."""
