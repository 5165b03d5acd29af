"""report.json: its schema, its sums and its file."""
