"""What the runtimes share whose models are graphs of named tensors."""
