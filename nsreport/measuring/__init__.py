"""Runs paired models and sums their differences."""
