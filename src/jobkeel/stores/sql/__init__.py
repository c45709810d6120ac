"""One SQL store, and a thin dialect for each database."""
