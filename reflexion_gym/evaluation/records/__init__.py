"""The run folder: its manifest, journals and reply cache."""
