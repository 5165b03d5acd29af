"""The options of a run, their file, and the code that their specs name."""
