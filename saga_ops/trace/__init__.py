"""One saga's story, told from the topic."""
