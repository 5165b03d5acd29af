"""The rules of the gate. Each is a small function from figures to reasons."""
