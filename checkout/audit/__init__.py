"""Checks the guarantees across the four databases, read-only, while orders flow."""
