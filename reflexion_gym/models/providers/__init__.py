"""One file for each provider of models, and what they share. `by_name.py` lists them."""
