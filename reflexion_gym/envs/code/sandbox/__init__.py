"""Running untrusted Python and Rust. docs/sandbox.md states what holds."""
