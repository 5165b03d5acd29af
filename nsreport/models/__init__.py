"""Specs to models."""
