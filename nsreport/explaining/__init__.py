"""Shares of the error, their causes and repairs."""
