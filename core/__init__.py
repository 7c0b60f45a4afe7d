"""The runtime. docs/architecture.md describes its layers, each of which imports only from those below it."""
