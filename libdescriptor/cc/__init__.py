"""Differentiating general programs, for `libdescriptor cc` and `libdescriptor.ad`.

Each source file becomes an ordinary object and a `Unit`, its unoptimised LLVM text (`units`). When
linking, `gather` joins and optimises what the differentiated functions reach, and `derive` makes one
more object, which holds the derivatives alone and shares the program's variables. `convention`
reads Enzyme's calls, and `driver` is the command.
"""
