"""The worker: a supervisor that talks to the stores, and children that run the jobs."""
