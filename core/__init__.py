"""The graph and its checks, events, state, the interfaces and the runner."""
