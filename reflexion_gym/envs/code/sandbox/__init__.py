"""Running untrusted Python and Rust. docs/sandbox.md states the guarantees.

The modules here run in the user's process, which we call the host. Those in `guest/` run inside the sandbox.
"""
