"""Running one job: its context, its dependencies, and turning what it does into an outcome."""
