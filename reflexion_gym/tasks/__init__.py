"""The base of every task env."""
