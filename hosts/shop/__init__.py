"""An example of embedding: a small shop with a support agent. Run it with `python -m interlock.hosts.shop`."""
