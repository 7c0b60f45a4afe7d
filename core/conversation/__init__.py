"""What a model is, and the conversation that it is shown."""
