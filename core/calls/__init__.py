"""The life of a call: judging it, running it, and finding out what became of it. Nothing here needs a model."""
