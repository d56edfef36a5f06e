"""Apps and their signed versions."""
