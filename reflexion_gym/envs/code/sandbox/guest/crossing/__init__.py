"""How values pass between the tests' process and the program's. docs/sandbox.md explains the rules."""
