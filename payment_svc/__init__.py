"""Authorizes and captures payments, and voids or refunds them."""
