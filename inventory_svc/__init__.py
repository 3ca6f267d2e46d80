"""Holds stock for an order, then sells or releases it."""
