"""PyTorch as a runtime: a tracer that records a real forward pass."""
