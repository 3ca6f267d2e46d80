"""One order's story, told from the topic."""
