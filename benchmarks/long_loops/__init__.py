"""The memory and the time of gradients through long loops."""
