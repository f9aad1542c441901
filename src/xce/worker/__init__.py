"""The worker, which talks to the controller, and its keeper, which runs the jobs."""
