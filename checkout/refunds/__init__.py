"""The refund plan's own additions to the commands."""
