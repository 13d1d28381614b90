"""The pipelines that join the passes, and the disk cache."""
