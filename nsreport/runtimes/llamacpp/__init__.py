"""llama.cpp runs a GGUF file, and a PyTorch model with the file's weights gives the layers."""
