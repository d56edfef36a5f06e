"""Which tasks a host gets. No I/O."""
