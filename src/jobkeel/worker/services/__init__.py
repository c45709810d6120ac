"""The threads that serve one connection: they claim, write, keep the lease and do upkeep."""
