"""Leaves a model as it was found, and carries its state from batch to batch."""
