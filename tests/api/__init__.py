"""The HTTP API, through real servers and real HTTP clients."""
