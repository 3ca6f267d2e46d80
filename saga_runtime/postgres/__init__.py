"""Connections, migrations, and the SQL of a batch."""
