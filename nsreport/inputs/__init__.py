"""Files and iterables to batches."""
