"""Checks outputs, and runs validators and assimilators."""
