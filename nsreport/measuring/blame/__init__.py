"""What each layer's error does to the outputs."""
