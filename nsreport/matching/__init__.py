"""Pairs the layers of two traced models."""
