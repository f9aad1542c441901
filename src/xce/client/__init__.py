"""Talking to a cluster from the same machine. Standard library only, so commands start fast."""
