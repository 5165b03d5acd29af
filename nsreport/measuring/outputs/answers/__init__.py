"""Counts each kind of answer against the reference's, and against the labels."""
