"""`evaluate()`, the run folder, executors and statistics."""
