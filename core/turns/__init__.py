"""One turn of the model: its prompt, what is recalled for it, and the request with its cost."""
