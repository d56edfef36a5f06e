"""The serving processes and their HTTP routes."""
