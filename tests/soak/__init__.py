"""A long run with no faults, to see that nothing grows: `scripts/soak`."""
