"""Stored inputs, programs and outputs, in a folder or a bucket."""
