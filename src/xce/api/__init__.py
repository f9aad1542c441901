"""The HTTP API's server, which reads from a mirror of its own and passes writes on to the primary."""
