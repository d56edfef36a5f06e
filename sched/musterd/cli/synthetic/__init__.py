"""Commands that load and simulate a server."""
