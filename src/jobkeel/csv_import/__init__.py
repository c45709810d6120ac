"""The csv-import job: per-column statistics of a CSV file."""
