"""The polling relay, which moves committed events from an outbox to Kafka."""
