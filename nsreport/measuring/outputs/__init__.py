"""Reads what the models return, decides what each output means, and sums their differences."""
