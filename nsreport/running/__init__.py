"""What a run needs around its stages: worker processes, their jobs, and the record of how it was made."""
