"""Webhooks in the Standard Webhooks format: written with a saga's change, and sent afterwards."""
