"""Running other people's programs: confined, within limits, and without leaving anything behind."""
