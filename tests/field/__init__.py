"""Faults that were reported against other schedulers. A test's number is that of its case."""
