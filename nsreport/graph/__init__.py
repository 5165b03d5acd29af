"""A model's ops as plain data."""
