"""Shows a report on GitHub."""
