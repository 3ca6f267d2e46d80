"""Takes each input to its rule, and each decision to the database, in batches."""
