"""One name for what a piece of code does, with the values that it is bound to."""
