"""Training, and what the bindings to PyTorch, JAX and TensorFlow share."""
