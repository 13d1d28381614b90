"""Passes that do for a plainly written kernel what an expert would do by hand. None knows any one kernel."""
