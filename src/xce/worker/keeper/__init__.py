"""The keeper: the ancestor of the jobs of a host, and the only witness of what ran."""
