"""The commands, as a user meets them, on real clusters."""
