"""What a program declares: jobs, calls, options, limits, workflows and schedules."""
