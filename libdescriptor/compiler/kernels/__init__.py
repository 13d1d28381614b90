"""From a kernel's source to the machine code of one of its derivatives."""
