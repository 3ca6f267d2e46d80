"""What waits for an operator: parked events, escalations, and what outsiders hold up."""
