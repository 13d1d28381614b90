"""From source code to the structured IR.

`clang` and `optimise` make optimised LLVM text, and `kernel` does both for a kernel. `translate`
then takes three steps:

1. read the text: `syntax`, `llvm_types`, `reader`, `metadata`, `operands` and `variables`;
2. turn each function into a `graph` of our own instructions: `instructions`, `calls` and `opaque`;
3. fold the graph into a tree: `dead_ends`, `loops`, `stack`, `induction`, `structure`, `leaving`, `tidy`.
"""
