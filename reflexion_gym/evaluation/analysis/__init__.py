"""Reading a run: statistics, findings and exports."""
