"""Scenarios: data files that drive a running system and check each outcome."""
