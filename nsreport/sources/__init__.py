"""Specs to models and batches, and the base commit's checkout."""
