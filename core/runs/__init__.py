"""Reading a run: what it shows, what it waits for, and who may see it."""
