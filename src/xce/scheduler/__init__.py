"""The scheduler: a mirror of the state that proposes where jobs run."""
