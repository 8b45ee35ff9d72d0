"""The code that runs inside the sandbox, in an interpreter of its own.

`server.py` forks two confined processes for a job. The candidate runs the program, and the checker runs the tests.

This package is loaded by its path, so it uses only the standard library and relative imports.
"""
