"""Plain data: what stores keep, and how values are encoded. No I/O."""
