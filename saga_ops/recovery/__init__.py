"""Brings a database that has gone back in time forward again, from the topic and the providers."""
