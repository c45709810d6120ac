"""Enqueueing jobs, looking them up, and acting on them."""
