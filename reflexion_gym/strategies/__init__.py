"""What a trial is told of the ones before it."""
