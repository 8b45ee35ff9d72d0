"""What to tell a user whose env gave a retry another opening than its first trial."""

OTHER_OPENING = (
    "A retry opened differently from the first trial, so a note on one task may have been read on another. Make the "
    "env deal the same task for the same reset(seed=...), or give it task_ids. If it only words the same task "
    "differently, set env.wording_varies = True."
)
