"""Reads a file's nodes as a graph of ops with weights."""
