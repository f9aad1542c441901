"""Real workflow tools, unpatched, against the commands of LSF and Slurm."""
