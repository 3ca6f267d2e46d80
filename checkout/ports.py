"""Where the checkout's services listen, unless their settings say otherwise."""

PORTS = {"order": 8071, "payment": 8072, "inventory": 8073, "shipping": 8074}
