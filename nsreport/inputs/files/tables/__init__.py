"""CSV, TSV, JSON and JSON Lines to texts and labels."""
