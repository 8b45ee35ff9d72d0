"""Adapters for other people's suites of text envs: Reasoning Gym, GEM and TextArena.

To add a suite in which a seed decides the task, subclass `SeededSuite` from `seeded.py`.
"""
