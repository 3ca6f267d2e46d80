"""Ties databases to their deployment, topic and provider, and checks settings against that."""
