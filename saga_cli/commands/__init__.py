"""One module for each `saga` command."""
