"""The sizes that a device's code and its callers agree on."""

WARP = 32  # Threads that run together.
CELL = 8  # Bytes of one thread's array that lie together, before the next thread's.
BLOCK = 128  # Threads that are launched together.
