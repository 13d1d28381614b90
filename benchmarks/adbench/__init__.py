"""General programs: our gradients against the functions themselves, and against real Enzyme."""
