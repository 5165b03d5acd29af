"""Meets each op of a forward pass."""
