"""Finding out whether a strategy helps: `evaluate`, its settings, its records and their analysis.

To add a setting, start at `settings.py`.
"""
