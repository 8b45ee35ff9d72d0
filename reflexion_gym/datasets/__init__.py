"""Finding, downloading and verifying data files."""
