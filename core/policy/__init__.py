"""Tools, and the conditions under which a call to one is denied or asked about."""
