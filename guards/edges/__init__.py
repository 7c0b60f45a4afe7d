"""Guards, which close an edge of the table."""
