"""Making a kernel safe to run, before it is differentiated. docs/safety.md gives the method."""
