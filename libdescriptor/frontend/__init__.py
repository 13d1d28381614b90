"""From source code to LLVM IR, and from LLVM IR to structured IR."""
