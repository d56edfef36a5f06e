"""Answers hosts' scheduler requests, in batches."""
