"""The cluster state, and `apply`, which alone changes it."""
