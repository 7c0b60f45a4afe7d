"""The request protocol: code that needs I/O yields a request, and a driver performs it."""
