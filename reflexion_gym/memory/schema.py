"""The tables of a memory store, in SQL that SQLite and PostgreSQL share. docs/run-format.md describes them.

All text that users give is stored as JSON, since PostgreSQL takes no NUL and neither takes half a surrogate pair.
"""

# One list of statements for each version, which leads there from the one before. A released list is never edited.
MIGRATIONS = (
    (
        """CREATE TABLE memory_namespaces (
            id TEXT PRIMARY KEY, name TEXT,
            counter BIGINT NOT NULL DEFAULT 0, changes BIGINT NOT NULL DEFAULT 0, deletions BIGINT NOT NULL DEFAULT 0,
            tokens BIGINT NOT NULL DEFAULT 0)""",
        """CREATE TABLE memory_trials (
            id TEXT PRIMARY KEY, namespace TEXT NOT NULL, number BIGINT NOT NULL, chain TEXT NOT NULL,
            task TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, needs_review INTEGER NOT NULL,
            holdout DOUBLE PRECISION, held_out INTEGER NOT NULL, passed INTEGER, scrubbed BIGINT NOT NULL DEFAULT 0,
            noted_by TEXT NOT NULL, verdict TEXT, recalls TEXT NOT NULL, body TEXT NOT NULL)""",
        "CREATE UNIQUE INDEX memory_trials_in_order ON memory_trials (namespace, number)",
        "CREATE INDEX memory_trials_by_task ON memory_trials (namespace, task)",
        """CREATE TABLE memory_entries (
            trial TEXT NOT NULL, strategy TEXT NOT NULL, namespace TEXT NOT NULL, number BIGINT NOT NULL,
            state TEXT NOT NULL, place BIGINT, note TEXT NOT NULL DEFAULT '""',
            is_reflection INTEGER NOT NULL DEFAULT 0,
            trials_read TEXT NOT NULL DEFAULT '[]', failures INTEGER NOT NULL DEFAULT 0, error TEXT,
            claim TEXT, claimed_until DOUBLE PRECISION NOT NULL DEFAULT 0, PRIMARY KEY (trial, strategy))""",
        "CREATE INDEX memory_entries_in_order ON memory_entries (namespace, strategy, place)",
        "CREATE INDEX memory_entries_by_state ON memory_entries (state, strategy, failures, number)",
        "CREATE TABLE memory_terms (term BIGINT NOT NULL, number BIGINT NOT NULL, PRIMARY KEY (term, number))",
        """CREATE TABLE memory_folds (
            namespace TEXT NOT NULL, fold TEXT NOT NULL, place BIGINT NOT NULL, trials BIGINT NOT NULL,
            value TEXT NOT NULL, PRIMARY KEY (namespace, fold, place))""",
        "CREATE TABLE memory_bans (namespace TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (namespace, digest))",
        """CREATE TABLE memory_tallies (
            namespace TEXT NOT NULL, holdout DOUBLE PRECISION NOT NULL, held_out INTEGER NOT NULL,
            trials BIGINT NOT NULL, judged BIGINT NOT NULL, passed BIGINT NOT NULL,
            PRIMARY KEY (namespace, holdout, held_out))""",
        "CREATE TABLE memory_store (format INTEGER NOT NULL, id TEXT NOT NULL, draws BIGINT NOT NULL, strategy TEXT)",
    ),
    (
        "ALTER TABLE memory_trials ADD task_key TEXT",
        "CREATE INDEX memory_trials_by_key ON memory_trials (namespace, task_key, number) WHERE task_key IS NOT NULL",
        "ALTER TABLE memory_namespaces ADD stream TEXT",
    ),
)

# The states of an entry, which stands for one trial as one strategy reads it. Only a ready one has a place.
DUE, PENDING, READY, SET_ASIDE, REJECTED = "due", "pending", "ready", "set aside", "rejected"
WITHOUT_NOTES = ""  # in the place of a strategy's name, for the entries that all strategies without notes share
