"""The structured IR that every pass reads and writes.

Read `nodes` (the data structures), then `ops` (what each instruction means), then `build`.
"""
