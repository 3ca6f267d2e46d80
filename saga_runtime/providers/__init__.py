"""What adapters for outside providers share."""
