"""A process for each backend and commit, and the jobs that run there."""
