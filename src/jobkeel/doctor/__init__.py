"""Checks for what loses or stalls jobs."""
