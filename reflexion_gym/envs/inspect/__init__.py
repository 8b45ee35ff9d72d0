"""Any task of Inspect as an env."""
