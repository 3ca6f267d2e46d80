"""The saga protocol, written once: a plan, and the rules that each service derives from it."""
