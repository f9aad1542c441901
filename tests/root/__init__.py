"""What needs root: cgroups, mounts and a second user."""
