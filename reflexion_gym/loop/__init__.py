"""The trial loop, which knows no env and does no I/O."""
