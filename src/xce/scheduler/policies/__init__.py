"""One policy a file. The live scheduler, a replay and a what-if all run these."""
