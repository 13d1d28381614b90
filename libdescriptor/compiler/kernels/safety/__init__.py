"""Making a kernel safe to run, before it is differentiated. docs/compiler.md gives the method."""
