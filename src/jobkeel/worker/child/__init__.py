"""A child process: it runs the jobs that the supervisor assigns to it."""
