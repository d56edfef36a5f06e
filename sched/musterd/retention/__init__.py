"""Deletes the files and jobs that are no longer needed."""
