"""The policies: as properties of the planner, and on real clusters."""
