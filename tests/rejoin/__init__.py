"""A worker's rejoin, on the cores, driven by hand."""
