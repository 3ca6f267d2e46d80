"""Takes orders, and is the one judge of whether each is confirmed or cancelled."""
