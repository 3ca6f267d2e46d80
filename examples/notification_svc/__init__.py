"""Emails the customer once the order is confirmed or cancelled, and never before."""
