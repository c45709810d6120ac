"""Spawn mode: workers that an enqueue starts, for hosts that allow no daemon."""
