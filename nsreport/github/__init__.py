"""Publishing a report on GitHub, and the steps of the Action. Nothing here imports torch."""
