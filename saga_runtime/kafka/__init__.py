"""Clients, the topic, and the consumer."""
