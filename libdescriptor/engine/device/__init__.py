"""Running kernels on a GPU, or on an emulation of one. docs/runtime.md has a tour."""
