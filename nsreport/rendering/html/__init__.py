"""report.html, with its charts and its table of layers."""
