"""The ready checks of `FunctionEnv`, which compare an answer as text, as a number, as a choice or as mathematics.

To add one, subclass `ReadyCheck` in `ready.py`, and give it a name in the table at the end of that file.
"""
