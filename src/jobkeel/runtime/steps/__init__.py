"""Durable steps, as a running job meets them."""
