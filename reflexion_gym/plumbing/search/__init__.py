"""Full-text search: words, and an on-disk index that envs share."""
