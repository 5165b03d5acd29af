"""The user's metrics, for the reference and the candidate."""
