"""The operator's tools: trace, status, audit, parked events and the console."""
