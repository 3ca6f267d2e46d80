"""A local stack, and the scenarios and chaos runs that use it."""
