"""The same checkout on each peer. These run in the peers' environment, without the product."""
