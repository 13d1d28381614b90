"""The speed of the CUDA path, and a pack that takes it to a node with no network."""
