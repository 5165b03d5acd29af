"""What is measured on plain calls, beside the outputs."""
