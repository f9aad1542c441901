"""The controller: the only writer of the log."""
