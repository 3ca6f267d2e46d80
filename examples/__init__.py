"""Participants written as a user would, outside the four services."""
