"""Talking to a cluster from the same machine. What commands import here uses only the standard library."""
