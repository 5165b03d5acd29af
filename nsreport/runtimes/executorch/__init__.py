"""ExecuTorch programs, measured on their outputs."""
