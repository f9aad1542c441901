"""Licences used outside the cluster, GPUs that a worker finds, and the flag BUSY."""
