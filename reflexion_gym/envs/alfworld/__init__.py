"""ALFWorld: household tasks as a text game."""
