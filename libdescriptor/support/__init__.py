"""What several parts need: checks of arguments, text, atomic output and versioned storage."""
