"""Real processes that are killed, frozen, cut off and given damaged files."""
