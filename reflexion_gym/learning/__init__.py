"""`learn`: training, validation and test, as runs in one folder."""
