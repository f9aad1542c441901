"""Properties of the state machine, the scheduler's core and the parsers. No process is started."""
