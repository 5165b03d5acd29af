"""Finds layers to keep in float, and measures what that gains."""
