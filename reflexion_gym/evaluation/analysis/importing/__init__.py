"""Other tools' outcomes as run folders."""
