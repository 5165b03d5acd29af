"""Sections about the outputs and their samples."""
