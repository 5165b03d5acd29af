"""Compare quantized PyTorch models layer by layer."""
