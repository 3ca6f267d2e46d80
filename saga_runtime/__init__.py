"""What every participant needs: consume, deduplicate, decide, write, call, time out, park."""
