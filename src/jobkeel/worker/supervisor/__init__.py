"""The main thread of a worker: it tends children and pools, and handles timers and signals."""
