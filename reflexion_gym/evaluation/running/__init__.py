"""Describing a run, and carrying it out."""
