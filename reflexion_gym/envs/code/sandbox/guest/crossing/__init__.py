"""How values pass between the tests' process and the program's. docs/sandbox.md explains the rules.

A value passes in one of three ways:

- As a copy, if `kinds.py` or `libraries.py` lists its type. Copies of a mutable value are kept in sync.
- As a twin, which is a copy of an object whose class both sides define, such as the prompt's `ListNode`.
- As a stand-in, which is a proxy. The owner lends the object, and carries out what is done to the stand-in.
"""
