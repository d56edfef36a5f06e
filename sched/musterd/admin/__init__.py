"""Backup, restore and the consistency check."""
