"""Books a courier for an order, then buys its label or releases the booking."""
