"""Other people's suites of text envs, in which a task is a seed."""
