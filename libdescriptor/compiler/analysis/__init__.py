"""Facts about structured IR: points-to sets, memory types, activity and uniformity."""
