"""Checking a signed store or its export, and listing the writes that it records."""
