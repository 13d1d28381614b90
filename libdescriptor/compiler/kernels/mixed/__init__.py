"""Mixed precision: the pass that makes a differentiated kernel compute in 32 bits."""
