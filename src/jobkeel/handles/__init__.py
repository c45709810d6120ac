"""Stored jobs as a program sees them: handles, snapshots, results and filters."""
