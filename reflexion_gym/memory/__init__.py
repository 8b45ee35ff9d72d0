"""`MemoryStore`: memory for a running service, in SQLite or PostgreSQL."""
