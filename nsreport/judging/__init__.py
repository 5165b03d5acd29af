"""From sums to figures, changes and a verdict. Imports no torch."""
