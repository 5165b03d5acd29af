"""The passes that compare each pair of layers."""
