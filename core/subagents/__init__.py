"""One agent as another's tool."""
