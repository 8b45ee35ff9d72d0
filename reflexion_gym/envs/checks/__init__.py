"""Ready ways to compare an answer with a row's own: as text, a number, a choice or mathematics."""
