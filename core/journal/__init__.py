"""The events of a run, and their stored form."""
