"""Users, their hosts, and API tokens."""
