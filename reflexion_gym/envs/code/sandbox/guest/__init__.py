"""What runs on the far side of the sandbox, in an interpreter of its own.

It is loaded by path, so it uses only the standard library and relative imports.
"""
