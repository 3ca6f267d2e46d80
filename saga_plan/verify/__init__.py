"""Explores every way that a saga can go, on the production rules."""
