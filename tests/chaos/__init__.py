"""A mixed workload under real faults, and a checker of what came of it."""
