"""Real workloads, which lie outside the repository."""
