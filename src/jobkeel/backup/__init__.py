"""Portable copies of all that a store holds."""
