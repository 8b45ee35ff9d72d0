"""Playing a run again from its records: `replay` and `regrade`."""
