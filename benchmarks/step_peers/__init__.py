"""Other libraries of durable steps. Each module has `fill(jobs, steps)` and `work()`."""
