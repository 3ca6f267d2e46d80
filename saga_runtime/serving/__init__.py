"""Builds a service from its plans: its tables, its loops and its routes."""
