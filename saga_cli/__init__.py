"""The `saga` command, and the operator tools behind it."""
