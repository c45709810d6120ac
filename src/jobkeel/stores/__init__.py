"""Stores keep jobs in lanes and cells under keys, and change both atomically."""
