"""Submitting, queueing and listing jobs."""
