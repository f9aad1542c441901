"""Input as people write it, and as they should not."""
