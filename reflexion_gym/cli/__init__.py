"""The `reflexion-gym` command: one file per subcommand."""
