"""What a controller keeps on disk: the log, its snapshots and the history."""
