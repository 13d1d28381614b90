"""Julia functions as LLVM IR that needs no Julia to run.

`emit.jl` runs in Julia, and `session.py` starts it and caches what it says. `linking.py` joins the IR of
a function and its callees, `throws.py` turns exceptions into jumps, and `refusals.py` finds what is left
that would need Julia's runtime.
"""
