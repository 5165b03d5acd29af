"""Turns texts and images into tensors."""
