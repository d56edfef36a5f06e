"""Counts of the whole project, and the statistics export."""
