"""One measurement's figures, made from its sums alone."""
