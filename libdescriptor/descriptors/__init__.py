"""Per-atom descriptors with exact derivatives. The classes are exported by `libdescriptor` itself."""
