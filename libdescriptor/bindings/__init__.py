"""Our derivatives as operators of PyTorch, JAX and TensorFlow."""
