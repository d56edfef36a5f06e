"""Keeps the slot array filled with waiting jobs from the database."""
