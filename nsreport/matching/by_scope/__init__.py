"""Pairs two PyTorch models' ops by the modules that they run in, and by their order."""
