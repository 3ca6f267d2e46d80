"""Checks the guarantees across the services' databases, read-only, while sagas flow."""
