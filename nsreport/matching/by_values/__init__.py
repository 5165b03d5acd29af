"""Pairs a reference's ops with those of any graph of named tensors, by their weights and values."""
