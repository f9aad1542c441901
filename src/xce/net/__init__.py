"""Framing, TLS and reconnection."""
