"""Enqueueing inside a caller's transaction."""
