"""Notes that carry to other tasks."""
