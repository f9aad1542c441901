"""The commands of LSF."""
