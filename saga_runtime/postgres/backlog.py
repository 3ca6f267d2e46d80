"""What is waiting in one service's database. Each part reads only an index of what waits."""

# A call that has failed this often is more than a hiccup.
FAILING_AFTER_TRIES = 3

BACKLOG = f"""
    SELECT (SELECT extract(epoch FROM now() - created_at)::float8 FROM outbox ORDER BY seq LIMIT 1)
               AS oldest_unsent_s,
           (SELECT count(*) FROM parked_events WHERE resolved_at IS NULL) AS parked,
           (SELECT count(*) FROM deferred_events) AS deferred,
           (SELECT count(*) FROM saga_state WHERE escalation IS NOT NULL) AS escalated,
           (SELECT count(*) FROM saga_state
            WHERE call_due_at IS NOT NULL AND call_tries >= {FAILING_AFTER_TRIES}) AS failing_calls
"""
