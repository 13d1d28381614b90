"""The passes, a folder for each stage. `kernels` joins them, and `cache` keeps what they make."""
