"""The store for Redis and Valkey."""
