"""The records, errors and role signatures that every other part shares."""
