"""Recording the scheduler, and replaying it."""
