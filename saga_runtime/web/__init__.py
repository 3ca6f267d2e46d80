"""The HTTP parts that every service shares."""
