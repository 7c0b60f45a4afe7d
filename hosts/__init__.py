"""Ways to run an agent: the command line, the web, LangGraph, Temporal and OpenTelemetry."""
