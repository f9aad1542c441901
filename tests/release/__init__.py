"""What a release promises: its public surface, and that what it stored opens in every later one."""
