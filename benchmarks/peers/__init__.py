"""One module for each queue: its no-op job, how to enqueue it, and how to start two workers."""
