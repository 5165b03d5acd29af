"""Reads how a PyTorch model is quantized."""
