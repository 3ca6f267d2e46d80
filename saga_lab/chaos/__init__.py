"""`saga chaos`: a mixed load, seeded faults, and then the books."""
