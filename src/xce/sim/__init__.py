"""Running the production scheduler apart from a cluster: replay of a recording, and its debugger."""
