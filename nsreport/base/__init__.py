"""The models to judge against: the same specs at another commit, or a stored report."""
