"""Benchmarks. Run them with benchmarks/run, on a machine that does nothing else."""
