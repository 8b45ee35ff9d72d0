"""One folder per task domain."""
