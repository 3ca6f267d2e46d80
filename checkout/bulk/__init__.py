"""Files of stock levels and of orders, and how they reach the API."""
