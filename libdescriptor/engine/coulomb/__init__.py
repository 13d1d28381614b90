"""The long-range kind of term: Coulomb's law, split into a pair term and a smooth rest."""
