"""The configuration: its file, its schema, its built form and its way to the workers."""
