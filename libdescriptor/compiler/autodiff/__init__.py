"""Forward and reverse mode, from one table of rules."""
