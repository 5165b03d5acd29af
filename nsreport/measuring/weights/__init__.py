"""The error and the size of each layer's weights."""
