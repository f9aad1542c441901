"""The Python client, the executor and shell completion."""
