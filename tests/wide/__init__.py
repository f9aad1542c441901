"""Jobs on several hosts, and what a job is told of its allocation."""
