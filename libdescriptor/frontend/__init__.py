"""From source code to the structured IR.

`clang` and `optimise` make optimised LLVM text, and `kernel` does both for a kernel. `translate`
reads that text (`syntax`, `llvm_types`, `reader`, `metadata`), turns each function into a graph of
our own instructions (`instructions`, `calls`, `graph`), and folds the graph into a tree (`dead_ends`,
`loops`, `stack`, `induction`, `structure`, `tidy`).
"""
