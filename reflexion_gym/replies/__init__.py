"""Reading commands and answers out of replies, and writing prompts and transcripts."""
