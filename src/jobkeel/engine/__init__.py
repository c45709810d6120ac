"""Deciding, committing, and deciding again after a conflict; and the clock."""
