"""Looks at results: the checks of outputs, validators and assimilators."""
