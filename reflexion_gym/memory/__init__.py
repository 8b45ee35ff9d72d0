"""`MemoryStore`: memory for a running service, in SQLite or PostgreSQL.

This folder keeps and shares trials. What an agent is told of them is decided in `strategies/`.
"""
