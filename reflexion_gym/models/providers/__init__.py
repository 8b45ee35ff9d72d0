"""One file for each provider of models, and what they share. `by_name.py` lists them.

The docstring of `reflexion_gym.models` gives the steps to add one.
"""
