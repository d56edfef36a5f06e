"""A project's folder: its settings, keys and queue policy files."""
