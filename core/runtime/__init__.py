"""A worker's hold on a run: stepping through the table, serving requests and storing events."""
