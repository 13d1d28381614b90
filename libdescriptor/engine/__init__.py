"""Running kernels and models on structures. Nothing else calls the extension."""
