"""Conditions on a call, for a tool's `ask=` and `deny=`."""
