"""Tasks in a folder of files, which a command checks."""
