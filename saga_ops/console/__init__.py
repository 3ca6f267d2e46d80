"""The web console: the commands' answers, as pages. No saga depends on it."""
