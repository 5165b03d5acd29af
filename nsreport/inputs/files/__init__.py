"""Reads inputs from files and folders."""
