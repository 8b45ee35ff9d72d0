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
        "ALTER TABLE memory_store ADD review TEXT NOT NULL DEFAULT 'default'",
        "ALTER TABLE memory_store ADD deletions BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE memory_store ADD erased BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE memory_store ADD needs_indexing INTEGER NOT NULL DEFAULT 0",
        "UPDATE memory_store SET needs_indexing = 1",
        "CREATE TABLE memory_forgotten (digest TEXT PRIMARY KEY, deletion BIGINT NOT NULL)",
        # Format 1 knew no users, so each of its requests was a stranger's.
        "ALTER TABLE memory_trials ADD owner TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory_trials ADD readers TEXT NOT NULL DEFAULT 'owner'",
        "ALTER TABLE memory_trials ADD was_shared INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE memory_trials ADD twin TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory_trials ADD unit TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory_trials ADD earlier_feedback TEXT NOT NULL DEFAULT '[]'",
        # The namespace's deletion that last took away something that was recalled of the trial.
        "ALTER TABLE memory_trials ADD withdrawn BIGINT NOT NULL DEFAULT 0",
        "UPDATE memory_trials SET owner = 's' || chain, was_shared = 1, unit = 'recorded'",
        """UPDATE memory_trials SET readers = 'approved'
        WHERE needs_review = 1 AND id IN (SELECT trial FROM memory_entries WHERE strategy = '' AND state = 'ready')""",
        """UPDATE memory_trials SET readers = 'nobody' WHERE (scrubbed > 0 AND body LIKE '%[deleted]%')
        OR id IN (SELECT trial FROM memory_entries WHERE strategy = '' AND state = 'rejected')""",
        "CREATE INDEX memory_trials_by_owner ON memory_trials (owner, namespace, number)",
        "CREATE INDEX memory_trials_by_twin ON memory_trials (namespace, twin, passed, number)",
        "DROP INDEX memory_trials_by_task",
        "ALTER TABLE memory_entries ADD audience TEXT",
        "ALTER TABLE memory_entries ADD task TEXT",
        "ALTER TABLE memory_entries ADD retired_by TEXT",
        "ALTER TABLE memory_entries ADD was_judged INTEGER NOT NULL DEFAULT 0",
        """UPDATE memory_entries SET state = 'rejected', place = NULL
        WHERE strategy = '' AND trial IN (SELECT id FROM memory_trials WHERE readers = 'nobody')""",
        """UPDATE memory_entries SET task = (SELECT task FROM memory_trials WHERE id = trial),
        audience = (SELECT CASE needs_review WHEN 1 THEN '' ELSE owner END FROM memory_trials WHERE id = trial)
        WHERE place IS NOT NULL""",
        """UPDATE memory_entries SET state = 'pending' WHERE audience <> '' AND (strategy = '' OR note <> '""')""",
        "DROP INDEX memory_entries_in_order",
        """CREATE INDEX memory_entries_in_order ON memory_entries (namespace, strategy, audience, place)
        WHERE retired_by IS NULL""",
        """CREATE INDEX memory_entries_by_task ON memory_entries (namespace, strategy, audience, task, place)
        WHERE retired_by IS NULL""",
        "CREATE INDEX memory_entries_retired ON memory_entries (retired_by) WHERE retired_by IS NOT NULL",
        "DELETE FROM memory_folds",
        "ALTER TABLE memory_folds ADD audience TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory_folds ADD start TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory_folds ADD reach BIGINT NOT NULL DEFAULT 0",
        "CREATE INDEX memory_folds_by_audience ON memory_folds (namespace, audience)",
        """CREATE TABLE memory_votes (
            subject TEXT NOT NULL, voter TEXT NOT NULL, namespace TEXT NOT NULL, trial TEXT NOT NULL,
            number BIGINT NOT NULL, passed INTEGER NOT NULL, PRIMARY KEY (subject, voter))""",
        "CREATE INDEX memory_votes_in_order ON memory_votes (subject, number)",
        "CREATE INDEX memory_votes_by_trial ON memory_votes (trial)",
        """CREATE TABLE memory_counts (
            namespace TEXT NOT NULL, unit TEXT NOT NULL, holdout DOUBLE PRECISION NOT NULL, held_out INTEGER NOT NULL,
            requests BIGINT NOT NULL, judged BIGINT NOT NULL, passed BIGINT NOT NULL,
            PRIMARY KEY (namespace, unit, holdout, held_out))""",
        """INSERT INTO memory_counts
        SELECT namespace, 'recorded', holdout, held_out, trials, judged, passed FROM memory_tallies""",
        "DROP TABLE memory_tallies",
    ),
)

# The states of an entry, which stands for one trial as one strategy reads it. A pending or a ready one has a place in
# the past of its audience, which is everyone or the trial's owner.
DUE, PENDING, READY, SET_ASIDE, REJECTED = "due", "pending", "ready", "set aside", "rejected"
RETIRED = "retired"  # how `items` calls an entry that has a `retired_by`
WITHOUT_NOTES = ""  # in the place of a strategy's name, for the entries that all strategies without notes share
EVERYONE = ""  # as an entry's audience

# Who may read a trial's own text. Others get only its note and its outcome. An approved trial is shown to them without
# the memory that it had, and one that was turned down, or from which text was struck out, is shown to nobody.
OWNER_READS, APPROVED, ALL_READ, NOBODY_READS = "owner", "approved", "all", "nobody"

# A store's setting `review`. The first two both ask for approval, but only what waits by default is let go by OFF.
BY_DEFAULT, ASKED_FOR, OFF, ONE_USER = "default", "asked for", "off", "one user"
