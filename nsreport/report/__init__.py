"""report.json: its schema, its sums and its file, and how reports merge and compare."""
