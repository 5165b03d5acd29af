"""Records a real forward pass as a graph of ops."""
