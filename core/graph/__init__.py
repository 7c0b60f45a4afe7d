"""The loop as a checked table, and what its nodes and guards may read."""
